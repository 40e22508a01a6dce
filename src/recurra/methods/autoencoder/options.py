"""The method's options, and the network layouts inferred from the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra.data.series import Series
from recurra.errors import InputError, check_choice, check_flag, check_int, check_number
from recurra.io.serialization import FilePath
from recurra.methods.autoencoder.model import Autoencoder
from recurra.methods.lengths import complete_length_limits

MAX_FILTER_COLUMNS = 96
"""The longest filter of a network is decimated to this many columns."""
MAX_LENGTH_RATIO = 16
"""A network's filter lengths differ by this factor at most, or its shortest would have too few columns."""
LENGTH_STEP_RATIO = 1.7
"""By default each filter length is at most this many times the one before."""
DOCUMENT_FILTER_LENGTHS = 32
"""A document is as long as this many of the longest filters."""
STRETCH_STEP = 1.07
"""The series is rendered at widths that differ by this factor."""
MIN_FILTER_COLUMNS = 3
MAX_CELLS = 20_000_000
"""The limit for a network's weights, and for the pixels and responses of a batch."""


@dataclass(frozen=True, kw_only=True)
class AutoencoderOptions:
    """The checked options; docs/autoencoder.md describes each. None leaves a value to the data.

    Those from `bins` to `latent_limit` are, with the two limits on length, the paper's 14 parameters.
    """

    bins: int = 25
    filters: int | None = None
    length_step: int | str | None = None
    document_size: int | str | None = None
    batch_size: int = 1
    epochs: int | None = None
    learning_rate: float = 0.01
    dropout: float = 0.25
    l1: float = 0.01
    entropy: float | None = None
    total_variation: float = 0.0
    latent_limit: float = 0.66
    dynamic_l1: bool = True
    nonnegative: bool = True
    joint: bool = True
    restart: bool = True
    decimation: float | None = None
    detrend: bool | None = None
    stretch: float = 1.3
    peaks: str = "decoder"
    refit: bool = True
    seed: int = 0
    device: str | None = None
    model: Autoencoder | FilePath | None = None

    def __post_init__(self) -> None:
        check_number(check_int(self.bins, "bins", minimum=2), "bins", maximum=256)
        check_int(self.batch_size, "batch_size")
        check_int(self.seed, "seed", minimum=0)
        for name, minimum in (("filters", 1), ("epochs", 0)):
            if getattr(self, name) is not None:
                check_int(getattr(self, name), name, minimum=minimum)
        for name in ("l1", "total_variation", *(() if self.entropy is None else ("entropy",))):
            check_number(getattr(self, name), name, minimum=0, maximum=1e6)
        for name in ("dropout", "latent_limit"):
            check_number(getattr(self, name), name, minimum=0, maximum=0.99)
        for name in ("dynamic_l1", "nonnegative", "joint", "restart", "refit"):
            check_flag(getattr(self, name), name)
        check_number(self.learning_rate, "learning_rate", minimum=1e-6, maximum=1)
        check_number(self.stretch, "stretch", minimum=1, maximum=2)
        check_choice(self.peaks, "peaks", ("decoder", "latent"))
        if self.detrend is not None:
            check_flag(self.detrend, "detrend")
        if self.decimation is not None:
            check_number(self.decimation, "decimation", minimum=1)


@dataclass(frozen=True)
class NetworkLayout:
    """The shape of one network."""

    decimation: float
    """Samples per column."""
    lengths: tuple[int, ...]
    """The columns of the filters in each bank, rising."""
    filter_count: int
    """Filters per bank."""
    document_columns: int
    """Columns per document."""
    steps_per_epoch: float
    """The number of steps whose batches total as many columns as the series has."""

    def to_settings(self) -> dict[str, Any]:
        """The layout in samples, for the settings of a result."""
        return {
            "decimation": self.decimation,
            "filter_lengths": [round(length * self.decimation) for length in self.lengths],
            "filters": self.filter_count,
            "document_size": round(self.document_columns * self.decimation),
        }


def list_stretch_factors(max_stretch: float) -> list[float]:
    """Factors from 1 / `max_stretch` to `max_stretch`, 1 among them.

    >>> [round(factor, 2) for factor in list_stretch_factors(1.1)]
    [0.91, 0.95, 1.0, 1.05, 1.1]
    """
    steps = math.ceil(math.log(max_stretch, STRETCH_STEP))
    return [max_stretch ** (step / max(steps, 1)) for step in range(-steps, steps + 1)]


def infer_length_limits(series: Series, min_length: int | None, max_length: int | None) -> tuple[int, int]:
    """Complete the length limits. If both are None, use the widest range that one network covers."""
    if min_length is None and max_length is None:
        # A pattern of about sqrt(n) samples can be both long and frequent.
        max_length = complete_length_limits(
            series.values, series.valid_segments, 1, 4 * math.isqrt(len(series))
        )[1]
        min_length = max(max_length // MAX_LENGTH_RATIO, 8)
    return complete_length_limits(series.values, series.valid_segments, min_length, max_length)


def plan_networks(
    series: Series, sample_count: int, min_length: int, max_length: int, options: AutoencoderOptions
) -> list[NetworkLayout]:
    """Return the networks to train: several if `joint` is off or lengths span over `MAX_LENGTH_RATIO`."""
    step, document_size = (
        None if length is None else series.to_sample_count(length, name)
        for name, length in (("length_step", options.length_step), ("document_size", options.document_size))
    )
    if step is None:
        count = 1 + math.ceil(math.log(max_length / min_length, LENGTH_STEP_RATIO))
        lengths = np.geomspace(min_length, max_length, count)
    else:
        lengths = np.append(np.arange(min_length, max_length, step), max_length)
    layouts = []
    while len(lengths):
        in_band = lengths * (MAX_LENGTH_RATIO + 1) > lengths[-1]
        band_max_length = float(lengths[-1])
        decimation = float(options.decimation or max(1.0, band_max_length / MAX_FILTER_COLUMNS))
        columns = np.unique(np.rint(lengths[in_band] / decimation).astype(int)).tolist()
        if columns[0] < MIN_FILTER_COLUMNS:
            raise InputError(
                f"decimation {decimation:g} leaves a filter under {MIN_FILTER_COLUMNS} columns; "
                "lower it, or raise min_length"
            )
        filter_count = options.filters or int(np.clip(4 * math.sqrt(sample_count / band_max_length), 8, 32))
        for group in [columns] if options.joint else [[length] for length in columns]:
            document = _choose_document_columns(
                group[-1], decimation, sample_count, document_size, options.stretch
            )
            epoch = sample_count / (decimation * document * options.batch_size)
            layouts.append(NetworkLayout(decimation, tuple(group), filter_count, document, epoch))
            _check_size(layouts[-1], len(series.channels) * options.bins, options.batch_size)
        lengths = lengths[~in_band]
    return layouts


def _choose_document_columns(
    filter_columns: int, decimation: float, sample_count: int, document_size: int | None, stretch: float
) -> int:
    min_columns = filter_columns + 4  # Sharpening takes two responses from each end.
    if document_size is None:
        return max(
            min_columns,
            min(DOCUMENT_FILTER_LENGTHS * filter_columns, int(sample_count / decimation / stretch)),
        )
    if document_size < min_columns * decimation:
        raise InputError(
            f"document_size is {document_size} samples, too few for the longest filter; "
            f"give {math.ceil(min_columns * decimation)} or more"
        )
    return max(min_columns, int(min(document_size, sample_count) / decimation))


def _check_size(layout: NetworkLayout, row_count: int, batch_size: int) -> None:
    if (weight_count := layout.filter_count * sum(layout.lengths) * row_count) > MAX_CELLS:
        raise InputError(
            f"the network would have {weight_count:,} weights, and the limit is {MAX_CELLS:,}; "
            "use fewer channels, bins, filters or lengths, or more decimation"
        )
    if (cell_count := batch_size * layout.document_columns * max(row_count, layout.filter_count)) > MAX_CELLS:
        raise InputError(
            f"a batch would have {cell_count:,} cells, and the limit is {MAX_CELLS:,}; "
            "lower batch_size or document_size"
        )
