"""Discretise a series into a text of symbols (section 3.2 of the patterns paper); the methods' options."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.series import Series
from recurra.errors import InputError, check_flag, check_int, check_number
from recurra.kernels.normalization import clip_spikes
from recurra.kernels.symbols.binning import (
    compute_moving_mean,
    compute_quantile_edges,
    quantize_with_hysteresis,
)
from recurra.methods.contract import SearchRequest
from recurra.methods.lengths import complete_length_limits

MAX_BINS = 1000
SPIKE_SAMPLES = 16
"""This many samples at either extreme are clipped before a channel's scale is estimated."""
_ROUNDING = 1e-7  # In deviations: closer means differ only by the rounding of their sums.


class Word(NamedTuple):
    """A sequence of symbols, and the positions in the text at which it starts."""

    symbols: tuple[int, ...]
    starts: Ints


@dataclass(frozen=True, eq=False)
class Text:
    """A series in symbols. Each gap, and each border between recordings, is a symbol used only once."""

    symbols: Ints
    """(m,) rows of `alphabet`; gaps count on from there."""
    borders: Ints = field(repr=False)
    """(m + 1,) symbol i stands for the grid samples from `borders[i]` to `borders[i + 1]`."""
    alphabet: Ints = field(repr=False)
    """(letters, channels) the bin of each channel, for each symbol."""
    edges: dict[str, Floats]
    """The values between each channel's bins."""
    series: Series = field(repr=False)

    def __len__(self) -> int:
        return len(self.symbols)

    def get_word(self, starts: Ints, length: int) -> Word:
        """Return the word of `length` symbols that occurs at each of the text positions `starts`."""
        return Word(tuple(self.symbols[starts[0] : starts[0] + length].tolist()), np.sort(starts))

    def locate(self, word: Word) -> tuple[Ints, Ints]:
        """Map a word's occurrences to rows of the data.

        Parameters
        ----------
        word : Word
            A word of this text, with k occurrences.

        Returns
        -------
        recordings : (k,) int
            The index of each occurrence's recording.
        intervals : (k, 2) int
            Its rows `[start, stop)` in that recording.
        """
        recordings, _, intervals = self.series.locate_maps(
            self.borders[word.starts[:, None] + np.array([0, len(word.symbols)])].astype(float)
        )
        return recordings, intervals


def discretize_series(
    series: Series, bins: int, *, reduction: bool, smoothing: int, hysteresis: float
) -> Text:
    """Bin each channel, and give each combination of bins a symbol.

    Values are first averaged over `smoothing` samples. A channel leaves its bin only when it is
    `hysteresis` standard deviations past the edge. With `reduction`, a run of one symbol is written once.
    """
    codes, alphabet, edges = np.zeros(series.valid.sum(), np.int64), np.zeros((1, 0), np.int64), {}
    for column, name in enumerate(series.channels):
        binned, edges[name] = _bin_channel(series, column, bins, smoothing, hysteresis)
        unique_codes, codes = np.unique(codes * bins + binned[series.valid], return_inverse=True)
        alphabet = np.column_stack([alphabet[unique_codes // bins], unique_codes % bins])
    symbols = len(alphabet) - 1 + np.cumsum(~series.valid)
    symbols[series.valid] = codes
    starts = np.flatnonzero(np.diff(symbols, prepend=-1)) if reduction else np.arange(len(symbols))
    return Text(symbols[starts], np.append(starts, len(symbols)), alphabet, edges, series)


def _bin_channel(
    series: Series, column: int, bins: int, smoothing: int, hysteresis: float
) -> tuple[Ints, Floats]:
    segments = np.ascontiguousarray(series.valid_segments, np.int64)
    if smoothing == 1 and not hysteresis:
        values = series.values[:, column].copy()
        edges = compute_quantile_edges(values[series.valid], bins)
        return quantize_with_hysteresis(values, edges, segments, 0.0), edges
    values = clip_spikes(series.values[:, column], series.valid, SPIKE_SAMPLES)
    center = np.median(values[series.valid])
    deviation = (values[series.valid] - center).std() or 1.0
    values = compute_moving_mean((values - center) / deviation, segments, smoothing)
    # Round to the hysteresis, or low-amplitude noise at rest would occupy most bins.
    resolution = max(hysteresis / 2, _ROUNDING)
    edges = compute_quantile_edges(np.rint(values[series.valid] / resolution), bins) * resolution
    return quantize_with_hysteresis(values, edges, segments, hysteresis), center + deviation * edges


_DEFAULT_BINS = (12, 6, 4, 3)  # For one channel, two, and so on: a match needs all of them to agree.
_SMOOTHING_DIVISOR = 5  # The window is this many times shorter than the shortest pattern.
_DEFAULT_MAX_LENGTH = 2048  # The default `max_length`; a wide range costs these methods nothing.


@dataclass(frozen=True, kw_only=True)
class SymbolicOptions:
    """The options of `enumeration` and `sequitur`, as the user gives them."""

    bins: int | None = None
    """Levels per channel."""
    reduction: bool = True
    """Collapse each run of one symbol to one symbol, which tolerates stretching."""
    smoothing: int | str | None = None
    """The width of the moving mean; 1 for none. With `hysteresis`, it suppresses toggling at bin edges."""
    hysteresis: float = 0.06
    prune: bool = True
    """False returns every repeated word untrimmed, instead of a short list."""


@dataclass(frozen=True)
class SymbolicSettings:
    """The settings of one run; lengths are grid samples."""

    min_length: int
    max_length: int
    bins: int
    reduction: bool
    smoothing: int
    hysteresis: float
    prune: bool

    def build_text(self, series: Series) -> Text:
        return discretize_series(
            series, self.bins, reduction=self.reduction, smoothing=self.smoothing, hysteresis=self.hysteresis
        )


def resolve_settings(request: SearchRequest, options: SymbolicOptions) -> SymbolicSettings:
    """Check and complete the options."""
    series, min_length, max_length = request.series, request.min_length, request.max_length
    bins, smoothing = options.bins, options.smoothing
    if min_length is None:
        clipped = clip_spikes(series.values, series.valid, SPIKE_SAMPLES)
        min_length, typical_max_length = complete_length_limits(
            clipped, series.valid_segments, None, max_length
        )
        if not max_length:  # Short words recur by chance.
            min_length = min(max(min_length, typical_max_length // 3), _DEFAULT_MAX_LENGTH // 8)
    if bins is None:
        bins = _DEFAULT_BINS[len(series.channels) - 1] if len(series.channels) <= len(_DEFAULT_BINS) else 2
    if check_int(bins, "bins", minimum=2) > MAX_BINS:
        raise InputError(f"bins is {bins}; give at most {MAX_BINS}")
    smoothing = (
        _choose_smoothing_width(series, min_length)
        if smoothing is None
        else series.to_sample_count(smoothing, "smoothing")
    )
    return SymbolicSettings(
        min_length=min_length,
        max_length=max_length
        or max(min_length, min(max(_DEFAULT_MAX_LENGTH, 4 * min_length), len(series) // 2)),
        bins=int(bins),
        reduction=check_flag(options.reduction, "reduction"),
        smoothing=smoothing,
        hysteresis=check_number(options.hysteresis, "hysteresis", minimum=0),
        prune=check_flag(options.prune, "prune"),
    )


def _choose_smoothing_width(series: Series, min_length: int) -> int:
    """Return a fraction of `min_length`, halved while the moving mean would remove a short-period cycle."""
    width, segments = (
        max(1, min_length // _SMOOTHING_DIVISOR),
        np.ascontiguousarray(series.valid_segments, np.int64),
    )
    channels = [column - column[0] for column in series.values.T]
    # A mean of `width` samples leaves even white noise one part in `width` of its variance.
    while width > 1 and any(
        4 * width * compute_moving_mean(channel, segments, width).var() < channel.var()
        for channel in channels
    ):
        width //= 2
    return width
