"""Generated fleets: many recordings that share patterns, some frequent and some rare."""

import numpy as np

_OVERSAMPLING = 8


def generate_fleet(files, rows, *, common=10, every=50_000, rare=0, copies=5, seed=0):
    """Yield each recording's values, with a list of (pattern, start, stop).

    Like `generate("buried")`: random walks of 100 to 600 samples, warped unevenly and at any amplitude,
    within a walk that is just as rough, at 20 dB. The `common` patterns come first; one of them occurs
    `every` so many rows. Each of the `rare` ones occurs once in each of `copies` different recordings.
    """
    rng = np.random.default_rng(seed)
    shapes = [_generate_walk(rng) for _ in range(common + rare)]
    contents = [
        list(rng.integers(common, size=rng.poisson(rows / every))) if common else [] for _ in range(files)
    ]
    for pattern in range(common, common + rare):
        for file in rng.choice(files, copies, replace=False):
            contents[file].append(pattern)
    for patterns in contents:
        filler, size = [], 0
        while size < rows:
            filler.append(_generate_warped_steps(rng, _generate_walk(rng)))
            size += len(filler[-1])
        steps, truth, slot_length = np.concatenate(filler)[:rows], [], rows // max(len(patterns), 1)
        for slot, pattern in enumerate(rng.permutation(patterns).tolist()):
            pattern_steps = _generate_warped_steps(rng, shapes[pattern])
            start = slot * slot_length + int(rng.integers(slot_length - len(pattern_steps)))
            steps[start : start + len(pattern_steps)] = pattern_steps
            truth.append((pattern, start, start + len(pattern_steps)))
        yield steps.cumsum() + 0.1 * np.sqrt(350 / 6) * rng.normal(size=rows), truth


def build_truth_table(truths, names):
    """The columns that `recurra.score` takes."""
    rows = [
        (pattern, str(name), *span)
        for name, truth in zip(names, truths, strict=True)
        for pattern, *span in truth
    ]
    return dict(
        zip(("pattern", "recording", "start", "stop"), map(np.array, zip(*rows, strict=True)), strict=True)
    )


def _generate_walk(rng):
    return rng.normal(size=rng.integers(100, 601) * _OVERSAMPLING + 1).cumsum() / np.sqrt(_OVERSAMPLING)


def _generate_warped_steps(rng, shape):
    length = round(len(shape) // _OVERSAMPLING * 1.25 ** rng.uniform(-1, 1))
    speeds = np.interp(np.linspace(0, 5, length), np.arange(6), 1.25 ** rng.uniform(-1, 1, 6))
    positions = np.r_[0, speeds.cumsum()] / speeds.sum() * (len(shape) - 1)
    return 1.5 ** rng.uniform(-1, 1) * np.diff(np.interp(positions, np.arange(len(shape)), shape))


def assert_same(result, expected):
    """Two results have the same table, to the last bit."""
    assert len(expected.to_frame())
    assert result.to_frame().equals(expected.to_frame())
