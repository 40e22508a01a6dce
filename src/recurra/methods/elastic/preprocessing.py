"""A series as prefix sums, which can be read at any resolution."""

import math
from dataclasses import dataclass, field

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.series import Series
from recurra.methods.elastic.code_length import ORDER
from recurra.methods.elastic.fitting import SignalView
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.warping import read_spans

_GRAIN = 64
"""Values are rounded to this many parts of a usual step, so that an offset or a unit changes no bit."""
_MAX_SET_POINTS = 12
_SAMPLE_SIZE = 20_000
"""Statistics of the whole series are taken at about this many positions."""


@dataclass(frozen=True, eq=False)
class Signal:
    """The prefix sums of each channel, with the statistics of its sensor."""

    sums: Floats
    """(channels, n + 1) of the values less `centers`, over `scales`."""
    centers: Floats
    scales: Floats
    quanta: Floats
    """The step between the values of each sensor, on the scale of `sums`; 0 if it has none."""
    runs: Ints
    hold_lengths: Floats
    """Each channel's narrowest useful bin, in samples: more than 1 if values are held between polls."""
    noise_floors: Floats
    """(octaves, channels) the variance below which a channel is idle, for bins of 1, 2, 4, ... samples."""
    idle_variances: Floats
    """`noise_floors` at a sensitivity of 1. Windows with less variance do not determine the predictors."""
    redundancy: Floats
    """(octaves, channels, channels) from 0 to 1, how far one channel repeats another."""
    explained: Floats
    """(channels, n) nats a sample that earlier candidates save."""
    _views: dict[tuple[bytes, int, int], SignalView] = field(default_factory=dict)
    _predictors: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.sums.shape[1] - 1

    @property
    def channels(self) -> Ints:
        return np.arange(len(self.sums))

    def get_min_bin_width(self, channels: Ints | slice = slice(None)) -> float:
        """Return the smallest hold length of `channels`, in samples."""
        return float(self.hold_lengths[channels].min())

    def get_noise_floors(self, width: float) -> Floats:
        return self.noise_floors[self._get_octave(width)]

    def get_view(self, channels: Ints, width: float, bins: int) -> SignalView:
        """Return the kernel inputs for `channels`, for about `bins` bins of about `width` samples."""
        key = round(2 * math.log2(max(width, 1.0))), round(math.log2(bins))
        if (view := self._views.get((channels.tobytes(), *key))) is None:
            width, bins = 2 ** (key[0] / 2), 2 ** key[1]
            if key not in self._predictors:
                self._predictors[key] = self._fit_typical_predictors(width, bins)
            view = self._views[channels.tobytes(), *key] = SignalView(
                self.sums,
                self.runs,
                self.explained,
                channels,
                self.hold_lengths[channels],
                self.get_noise_floors(width)[channels],
                self._predictors[key][channels],
                1 / self.redundancy[self._get_octave(width)][np.ix_(channels, channels)].sum(1),
            )
        return view

    def _get_octave(self, width: float) -> int:
        return min(max(int(width), 1).bit_length(), len(self.noise_floors)) - 1

    def _fit_typical_predictors(self, width: float, bins: int) -> Floats:
        """Return (channels, ORDER): of the AR models of single windows, the one that fits most others."""
        length = min(bins * width, len(self))
        starts = np.linspace(0, len(self) - length, min(1 + int(3 * len(self) / length), 96))
        x = np.empty((len(starts), len(self.sums), bins))
        read_spans(self.sums, self.channels, np.column_stack([starts, starts + length]), x)
        x = x.swapaxes(0, 1) - x.swapaxes(0, 1)[..., :1]
        lagged = np.stack([x[..., ORDER - lag : bins - lag] for lag in range(ORDER + 1)], 2)
        lagged -= lagged.mean(3, keepdims=True)
        idle_variances = self.idle_variances[self._get_octave(width), :, None]
        noise_floors = idle_variances + PARAMETERS.relative_precision**2 * x.var(2)
        grams = lagged @ lagged.swapaxes(2, 3) + (bins - ORDER) * noise_floors[..., None, None] * np.eye(
            ORDER + 1
        )
        weights = np.linalg.solve(grams[..., 1:, 1:], grams[..., 1:, :1])[..., 0]
        taps = np.concatenate([np.ones_like(weights[..., :1]), -weights], 2)
        products = (taps[..., None] * taps[..., None, :]).reshape(*taps.shape[:2], -1)
        errors = products @ grams.reshape(products.shape).swapaxes(1, 2)  # Channel, predictor, window.
        excess = np.log(errors / errors.diagonal(axis1=1, axis2=2)[:, None])
        # Constant windows fit any predictor, so they are excluded.
        moving = x.var(2) > 2 * idle_variances
        losses = (np.minimum(excess, 0.5) * moving[:, None]).sum(2)
        return weights[self.channels, losses.argmin(1)]


def prepare_signal(series: Series, sensitivity: int = 1) -> Signal:
    """Quantize each channel on a scale of its own, sum it, and measure its noise floors.

    `sensitivity` divides the rounding step and the amplitude below which a window is idle. The sensor's own
    quantization remains a lower bound on both.
    """
    n, count = series.values.shape
    sums, (centers, scales, quanta, hold_lengths) = np.zeros((count, n + 1)), np.empty((4, count))
    for c, values in enumerate(series.values.T):
        centers[c] = np.quantile(values[:: 1 + n // 64], 0.5, method="lower")
        scales[c], quanta[c], hold_lengths[c] = _measure_sensor(values)
        scales[c] /= sensitivity
        # The clip keeps an invalid code, such as 1e30, from using up the digits of all later sums.
        limit = 1e11 * sensitivity
        np.cumsum(np.rint(((values - centers[c]) / scales[c]).clip(-limit, limit)), out=sums[c, 1:])
    rounding = (1e-14 * np.abs(sums).max(1)) ** 2 + np.maximum(np.rint(quanta / scales), 1) ** 2 / 12
    noise_floors, idle_variances, redundancy = [], [], []
    for width in 2 ** np.arange(max(1, (n // 16).bit_length())):
        starts = np.arange(0, max(1, n - 2 * width + 1), max(width, n // _SAMPLE_SIZE))
        moves = (
            sums[:, np.minimum(starts + 2 * width, n)] - 2 * sums[:, starts + width] + sums[:, starts]
        ) / width
        peak_motion = np.sort(np.abs(moves))[:, -min(len(starts), max(8, len(starts) // 50))]
        # Rounded to powers of 2, so that one changed sample seldom changes them.
        idle_motion = PARAMETERS.idle_fraction * peak_motion
        noise_floors.append(2 ** np.rint(np.log2(rounding + (idle_motion / sensitivity) ** 2)))
        idle_variances.append(2 ** np.rint(np.log2(rounding + idle_motion**2)))
        moves = np.tanh(moves / np.sqrt(peak_motion**2 + rounding)[:, None])
        products = np.einsum("it,jt->ij", moves, moves) + 1e-9 * np.eye(count)
        redundancy.append(((products**2 / np.outer(products.diagonal(), products.diagonal())) ** 2).round(1))
    runs, explained = np.array(series.valid_segments, np.int64, order="C"), np.zeros((count, n), np.float32)
    return Signal(
        sums,
        centers,
        scales,
        quanta / scales,
        runs,
        hold_lengths,
        np.array(noise_floors),
        np.array(idle_variances),
        np.array(redundancy),
        explained,
    )


def _measure_sensor(values: Floats) -> tuple[float, float, float]:
    """Return a channel's rounding step, its quantum (0 if it has none), and its hold length in samples."""
    steps = np.diff(values)
    changes = np.flatnonzero(steps)
    if len(changes) < 2:
        return float(np.abs(steps).sum()) / _GRAIN or 1.0, 0.0, 1.0
    stride = 1 + len(changes) // _SAMPLE_SIZE
    dwell_times = np.diff(changes)
    sizes, hold = np.abs(steps[changes[::stride]]), _compute_low_quantile(dwell_times[::stride])
    if (
        np.mean(dwell_times > 1) > 0.4
        and (polled := _compute_low_quantile(dwell_times[dwell_times > 1][::stride])) >= 4
    ):
        # Resampling puts an intermediate sample into each step, so measure the held values alone.
        rises = np.abs(np.diff(values[changes[1:][dwell_times > 1]]))
        sizes, hold = rises[rises > 0][::stride] if rises.any() else sizes, polled
    # An on/off or set-point signal keeps returning to a level. Its dwell times are no polling interval.
    held_values = values[changes[1:][dwell_times >= hold][::stride]]
    fractions = np.sort(np.unique(held_values, return_counts=True)[1])[::-1] / len(held_values)
    has_few_levels = fractions[: len(held_values) // 3][:_MAX_SET_POINTS].sum() > 0.95
    is_staircase = np.isclose(sizes, sizes.min(), rtol=1e-3).mean() > 0.8  # As from a coarse sensor.
    if fractions[0] > PARAMETERS.min_set_point_fraction or (has_few_levels and not is_staircase):
        hold, sizes = 1.0, sizes[:0]
    # A quantum shows as one small step that keeps coming back.
    small = _compute_low_quantile(sizes) if len(sizes) else 0.0
    is_quantized = small and np.isclose(sizes, small, rtol=1e-3, atol=0).mean() > 0.05
    step_sample = np.sort(np.abs(steps[changes[:: 1 + len(changes) // 64]]))
    typical_step = step_sample[len(step_sample) // 4 : len(step_sample) - len(step_sample) // 4].mean()
    return float(typical_step) / _GRAIN, small * bool(is_quantized), hold


def _compute_low_quantile(values: Floats | Ints) -> float:
    return float(np.quantile(values, 0.1, method="lower"))
