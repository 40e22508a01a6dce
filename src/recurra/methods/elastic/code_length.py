"""The detail code: the nats that a template saves in coding an occurrence, bin by bin.

The occurrence, and its residual after subtracting the template, are each coded by an AR(3) model with
heavy-tailed errors. The gain is the difference. A smooth curve or a single jump therefore gains little.
"""

import numpy as np

from recurra.arrays import Floats
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.runtime.jit import inner_kernel

ORDER = 3
"""Of the autoregressive model; the kernels are unrolled for it."""
_PRECISION = PARAMETERS.relative_precision
_JUMP_LEAKAGE = PARAMETERS.jump_leakage
_LOCAL_MODEL_COST = PARAMETERS.local_model_cost
_MIN_EFFECTIVE_BINS = PARAMETERS.min_bins
LOCAL, RESIDUAL, TEMPLATE, GAINS, GLOBAL = range(5)
"""The rows of the scratch array."""
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
_HALF_LOG_2 = np.float32(np.log(2) / 2)


@inner_kernel
def _fit_predictor(x: Floats, c: int, first: int, last: int, floor: float) -> tuple[float, float, float]:
    """Return the AR(3) weights of row `c` by ridge regression, with `floor` as the added variance."""
    s0 = s1 = s2 = s3 = p01 = p02 = p03 = p11 = p12 = p13 = p22 = p23 = p33 = 0.0
    for t in range(np.uint64(first), np.uint64(last - ORDER)):
        x3, x2, x1, x0 = x[c, t], x[c, t + np.uint64(1)], x[c, t + np.uint64(2)], x[c, t + np.uint64(3)]
        s0, s1, s2, s3 = s0 + x0, s1 + x1, s2 + x2, s3 + x3
        p01, p02, p03 = p01 + x0 * x1, p02 + x0 * x2, p03 + x0 * x3
        p11, p12, p13 = p11 + x1 * x1, p12 + x1 * x2, p13 + x1 * x3
        p22, p23, p33 = p22 + x2 * x2, p23 + x2 * x3, p33 + x3 * x3
    n = last - first - ORDER
    p01, p02, p03 = p01 - s0 * s1 / n, p02 - s0 * s2 / n, p03 - s0 * s3 / n
    p12, p13, p23 = p12 - s1 * s2 / n, p13 - s1 * s3 / n, p23 - s2 * s3 / n
    p11, p22, p33 = (
        p11 - s1 * s1 / n + n * floor,
        p22 - s2 * s2 / n + n * floor,
        p33 - s3 * s3 / n + n * floor,
    )
    p22, p23, p02 = p22 - p12 * p12 / p11, p23 - p12 * p13 / p11, p02 - p12 * p01 / p11
    third = (p03 - p13 * p01 / p11 - p23 * p02 / p22) / (p33 - p13 * p13 / p11 - p23 * p23 / p22)
    second = (p02 - p23 * third) / p22
    return (p01 - p12 * second - p13 * third) / p11, second, third


@inner_kernel
def _compute_errors(
    x: Floats,
    c: int,
    weights: tuple[float, float, float],
    bins: int,
    first: int,
    last: int,
    out: Floats,
    row: int,
) -> None:
    """Fill `out[row]` with the errors of prediction, centred on `[first, last)`."""
    one, two, three = weights
    for t in range(bins - ORDER):
        out[row, t + 3] = x[c, t + 3] - one * x[c, t + 2] - two * x[c, t + 1] - three * x[c, t]
    mean = 0.0
    for i in range(np.uint64(first + ORDER), np.uint64(last)):
        mean += out[row, i]
    mean /= last - first - ORDER
    for t in range(bins - ORDER):
        out[row, t + 3] -= mean
    out[row, 0], out[row, 1], out[row, 2] = 0.0, x[c, 1] - x[c, 0], x[c, 2] - 2 * x[c, 1] + x[c, 0]


@inner_kernel
def _recenter_errors(errors: Floats, row: int, bins: int, first: int, last: int) -> None:
    """Center `errors[row]` again without its outliers, or one jump would bias all other bins."""
    total, count, limit = 0.0, 1e-9, 0.0
    for t in range(np.uint64(first + ORDER), np.uint64(last)):
        limit += errors[row, t] ** 2
    limit *= 6 / (last - first - ORDER)
    for t in range(np.uint64(first + ORDER), np.uint64(last)):
        is_inlier = errors[row, t] ** 2 < limit
        total, count = total + is_inlier * errors[row, t], count + is_inlier
    for i in range(bins - ORDER):
        errors[row, i + ORDER] -= total / count


@inner_kernel
def _fit_amplitude(x: Floats, c: int, on: Floats, row: int, first: int, last: int) -> tuple[float, float]:
    """The factor, at least 0, that takes `on[row]` closest to `x[c]`, and the energy of `on[row]`."""
    product, energy = 0.0, 1e-12
    for t in range(np.uint64(first), np.uint64(last)):
        product += x[c, t] * on[row, t]
        energy += on[row, t] ** 2
    return max(product / energy, 0.0), energy


@inner_kernel
def _compute_detail_ratio(
    shape: Floats, template: Floats, c: int, amplitude: float, first: int, last: int, floor: float
) -> float:
    """Return the energy of third differences that the rows share, over that of their difference."""
    shared, unshared = 0.0, 0.0
    for t in range(np.uint64(first), np.uint64(last - 3)):
        u, v, w = t + np.uint64(1), t + np.uint64(2), t + np.uint64(3)
        own = shape[c, w] - shape[c, t] + 3 * (shape[c, u] - shape[c, v])
        given = amplitude * (template[c, w] - template[c, t] + 3 * (template[c, u] - template[c, v]))
        shared, unshared = shared + own * given, unshared + (own - given) ** 2 + 20 * floor
    return shared / unshared


@inner_kernel
def _compute_code_lengths(errors: Floats) -> None:
    """Replace squared standardized float32 `errors` by nats: quadratic near 0, logarithmic in the tails.

    The logarithm is written out, to within 1e-5, because a library call would not vectorize.
    """
    one = np.float32(1)
    for i in range(len(errors)):
        error = errors[i]
        bits = np.float32(one + error).view(np.int32)
        exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> np.int32(23))
        mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(np.float32)
        ratio = (mantissa - one) / (mantissa + one)
        series = one + ratio * ratio * (np.float32(1 / 3) + np.float32(1 / 5) * ratio * ratio)
        half_logarithm = np.float32(exponent) * _HALF_LOG_2 + ratio * series
        errors[i] = half_logarithm + np.float32(1.4) * error / (error + np.float32(2))


@inner_kernel
def compute_code_length_gain(
    shape: Floats,
    template: Floats,
    c: int,
    bins: int,
    first: int,
    last: int,
    floor: float,
    global_weights: Floats,
    scratch: Floats,
    lengths: Floats,
) -> float:
    """Write the nats that each bin of row `c` saves to `scratch[GAINS]`; return the cost of the amplitude.

    Both rows are standardized, `floor` is the noise variance on that scale, and `global_weights` holds the
    series' AR weights. Models are fitted on the bins `[first, last)`, so bins outside are a held-out test.
    `lengths` is a float32 buffer for three values a bin.
    """
    floor += _PRECISION**2
    local_weights = _fit_predictor(shape, c, first, last, floor)
    _compute_errors(shape, c, local_weights, bins, first, last, scratch, LOCAL)
    _compute_errors(
        shape,
        c,
        (global_weights[c, 0], global_weights[c, 1], global_weights[c, 2]),
        bins,
        first,
        last,
        scratch,
        GLOBAL,
    )
    _recenter_errors(scratch, LOCAL, bins, first, last)
    _recenter_errors(scratch, GLOBAL, bins, first, last)
    amplitude, _ = _fit_amplitude(shape, c, template, c, first, last)
    for t in range(bins):
        scratch[GAINS, t] = shape[c, t] - amplitude * template[c, t]
    residual_weights = _fit_predictor(scratch, GAINS, first, last, floor)
    _compute_errors(shape, c, residual_weights, bins, first, last, scratch, RESIDUAL)
    _compute_errors(template, c, residual_weights, bins, first, last, scratch, TEMPLATE)
    amplitude, energy = _fit_amplitude(scratch, RESIDUAL, scratch, TEMPLATE, first + 1, last)
    local_floor = floor * (1 + local_weights[0] ** 2 + local_weights[1] ** 2 + local_weights[2] ** 2)
    global_floor = floor * (
        1 + global_weights[c, 0] ** 2 + global_weights[c, 1] ** 2 + global_weights[c, 2] ** 2
    )
    residual_floor = floor * (
        1 + residual_weights[0] ** 2 + residual_weights[1] ** 2 + residual_weights[2] ** 2
    )
    for t in range(bins):
        scratch[RESIDUAL, t] = (scratch[RESIDUAL, t] - amplitude * scratch[TEMPLATE, t]) ** 2 + residual_floor
        scratch[LOCAL, t] = scratch[LOCAL, t] ** 2 + local_floor
        scratch[GLOBAL, t] = scratch[GLOBAL, t] ** 2 + global_floor
    variance = 0.0
    for i in range(np.uint64(first + 1), np.uint64(last)):
        variance += scratch[RESIDUAL, i]
    variance /= last - first - 1
    # Without shared fine detail, bins are oversampled and count as fewer.
    resolved = min(
        1.0,
        max(
            _MIN_EFFECTIVE_BINS / (last - first),
            2 * _compute_detail_ratio(shape, template, c, amplitude, first, last, floor),
        ),
    )
    for index in range(1, bins):
        column = np.uint64(index)
        # Interpolation leaks a jump into the adjacent bins, which must not count as evidence.
        before = max(scratch[LOCAL, np.uint64(max(index - 2, 0))], scratch[LOCAL, np.uint64(index - 1)])
        after = max(
            scratch[LOCAL, np.uint64(min(index + 1, bins - 1))],
            scratch[LOCAL, np.uint64(min(index + 2, bins - 1))],
        )
        scale = 1 / (variance + _JUMP_LEAKAGE**2 * max(before, after))
        # A constant part of the template predicts nothing that the AR model does not.
        value = template[c, column]
        motion = (value - template[c, np.uint64(index - 1)]) ** 2
        motion += (value - template[c, np.uint64(max(index - 3, 0))]) ** 2
        scratch[TEMPLATE, column] = resolved * min(1.0, amplitude**2 * motion * scale / 2)
        lengths[np.uint64(3 * index)] = scratch[RESIDUAL, column] * scale
        lengths[np.uint64(3 * index + 1)] = scratch[LOCAL, column] * scale
        lengths[np.uint64(3 * index + 2)] = scratch[GLOBAL, column] * scale
    _compute_code_lengths(lengths)
    local_model_gain = 0.0
    scratch[GAINS, 0] = scratch[GLOBAL, 0] = 0.0
    for index in range(1, bins):
        column = np.uint64(index)
        novelty, given = scratch[TEMPLATE, column], lengths[np.uint64(3 * index)]
        own, common = lengths[np.uint64(3 * index + 1)] - given, lengths[np.uint64(3 * index + 2)] - given
        own, common = min(own, own * novelty), min(common, common * novelty)
        scratch[GAINS, column], scratch[GLOBAL, column] = own, common - own
        local_model_gain += common - own if first <= index < last else 0.0
    global_fraction = min(1.0, _LOCAL_MODEL_COST / local_model_gain) if local_model_gain > 0 else 0.0
    for t in range(bins):
        scratch[GAINS, t] += global_fraction * scratch[GLOBAL, t]
    return 0.5 * np.log(1 + amplitude**2 * energy / variance)
