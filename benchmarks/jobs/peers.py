"""Other packages, on the same jobs. Each is imported when it is first needed."""

from functools import partial

import numpy as np

from jobs.job import Reference

WINDOW = 128
LENGTHS = {"min_length": 40, "max_length": 160}


def get_channel_rows(case):
    return np.ascontiguousarray(case.values.T)


def split_halves(case):
    return np.split(case.array, 2)


def split_sequences(case):
    """Sequences of 100 samples; of 250 in a long input."""
    length = 100 if len(case.values) < 25_000 else 250
    return case.array.reshape(-1, length, *case.array.shape[1:])


def compute_band_radius(sequence):
    """The default band. dtaidistance's window counts the diagonal too."""
    return -(-len(sequence) // 10)


def prepare_stump(lengths, **options):
    def prepare_peer(case):
        import stumpy

        rows = get_channel_rows(case)
        return lambda: [stumpy.stump(row, length, **options) for row in rows for length in lengths]

    return prepare_peer


def _prepare_mstump(case):
    import stumpy

    return partial(stumpy.mstump, get_channel_rows(case), WINDOW)


def _prepare_scamp(case):
    import pyscamp

    return partial(pyscamp.selfjoin, case.array, WINDOW, precision="double")


def _prepare_scamp_ab_join(case):
    import pyscamp

    return partial(pyscamp.abjoin, *split_halves(case), WINDOW, precision="double")


def prepare_mass(queries, **options):
    """MASS for each channel of each of `queries(case)`."""

    def prepare_peer(case):
        import stumpy

        shapes = [np.ascontiguousarray(np.reshape(query, (len(query), -1)).T) for query in queries(case)]
        pairs = [pair for shape in shapes for pair in zip(shape, get_channel_rows(case), strict=True)]
        return lambda: [stumpy.mass(*pair, **options) for pair in pairs]

    return prepare_peer


def _prepare_match(case):
    import stumpy

    query = np.ascontiguousarray(case.shape.T)
    return partial(stumpy.match, query, np.ascontiguousarray(case.array.T))


def _prepare_locomotif(case):
    from locomotif.locomotif import apply_locomotif

    values = (case.values - case.values.mean(0)) / (case.values.std(0) + 1e-9)
    return partial(apply_locomotif, values, *LENGTHS.values(), nb=10)


def _prepare_dtw(function, banded=True, **options):
    def prepare_peer(case):
        from dtaidistance import dtw

        a, b = split_halves(case)
        band = {"window": compute_band_radius(a) + 1} if banded else {}
        return partial(getattr(dtw, function), a, b, use_ndim=a.ndim > 1, **band, **options)

    return prepare_peer


def _prepare_dtw_matrix(case):
    from dtaidistance import dtw

    rows = split_sequences(case)
    return partial(
        dtw.distance_matrix,
        rows,
        window=compute_band_radius(rows[0]) + 1,
        use_ndim=rows.ndim > 2,
        use_c=True,
        parallel=True,
    )


def build_pdist_reference(metric):
    def prepare_peer(case):
        from scipy.spatial.distance import pdist, squareform

        rows = split_sequences(case)
        return lambda: squareform(pdist(rows.reshape(len(rows), -1), metric))

    return Reference("SciPy `pdist`", prepare_peer)


def _prepare_euclidean(case):
    from scipy.spatial.distance import euclidean

    return partial(euclidean, *(half.ravel() for half in split_halves(case)))


STUMP = Reference("`stumpy.stump`, one length", prepare_stump([WINDOW]), 20_000, 2)
STUMP_LENGTHS = Reference(
    "`stumpy.stump`, 7 lengths", prepare_stump([40, 50, 63, 79, 99, 124, 160]), 10_000, 2
)
AAMP = Reference("`stumpy.aamp`", prepare_stump([WINDOW], normalize=False), 10_000, 2)
MSTUMP = Reference("`stumpy.mstump`", _prepare_mstump, 2_500, 2)
SCAMP = Reference("pyscamp", _prepare_scamp, 50_000, 2)
SCAMP_BETWEEN = Reference("pyscamp", _prepare_scamp_ab_join, 50_000, 2)
MATCH = Reference("`stumpy.match`", _prepare_match, 100_000)
LOCOMOTIF = Reference("LoCoMotif", _prepare_locomotif, 2_000, 2)
DTW = Reference("dtaidistance", _prepare_dtw("distance_fast"))
WHOLE_DTW = Reference(
    "dtaidistance, no band", _prepare_dtw("distance_fast", False, use_pruning=False), 20_000, 2
)
DTW_PATH = Reference("dtaidistance", _prepare_dtw("warping_path_fast"))
DTW_MATRIX = Reference("dtaidistance", _prepare_dtw_matrix)
EUCLIDEAN = Reference("SciPy `euclidean`", _prepare_euclidean)
