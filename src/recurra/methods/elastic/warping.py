"""Kernels that resample a signal through a piecewise-linear time map, and fit its knots to a template."""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.runtime.jit import exact_kernel, inner_kernel

WHITENING = PARAMETERS.whitening
WARP_DEVIATION = PARAMETERS.warp_deviation
_MAX_WARP_RATIO = PARAMETERS.max_warp_ratio
_MIN_PRIOR_BINS = 6
"""A shorter segment gets the prior of this many bins, so that a coarse map can bend as a whole."""


@inner_kernel
def _interpolate_sum(sums: Floats, position: float, low: int, high: int) -> float:
    """Return the prefix sum at `position` by cubic interpolation; a linear one leaves a ripple."""
    index = int(position)
    if not low < index < high - 1:
        index = min(max(index, low), high - 1)
        return sums[index] + (position - index) * (sums[index + 1] - sums[index])
    part, total = position - index, sums[np.uint64(index)]
    before = total - sums[np.uint64(index - 1)]
    value = sums[np.uint64(index + 1)] - total
    after = sums[np.uint64(index + 2)] - sums[np.uint64(index + 1)]
    bend = (2 - part) * (value - before) + (1 + part) * (after - value)
    return total + part * (value - (1 - part) * (1 / 6) * bend)


@inner_kernel
def resample_map(
    sums: Floats, rows: Ints, knots: Floats, low: int, high: int, bins: int, out: Floats
) -> None:
    """Fill `out[:, :bins]` with the mean of each bin of a time map, from the prefix sums in `rows`.

    Beyond `[low, high)` the signal keeps its last value.
    """
    segments = len(knots) - 1
    rate = segments / bins
    for c in range(len(rows)):
        row = sums[rows[c]]
        previous, previous_position, start = 0.0, 0.0, 0
        for s in range(segments):
            slope = (knots[s + 1] - knots[s]) * rate
            origin = knots[s] - s * (knots[s + 1] - knots[s])
            stop = int((s + 1) / rate) + 1 if s < segments - 1 else bins + 1
            for j in range(start, stop):
                position = origin + j * slope
                current = _interpolate_sum(row, position, low, high)
                if j:
                    out[c, np.uint64(j - 1)] = (current - previous) / (position - previous_position)
                previous, previous_position = current, position
            start = stop


@exact_kernel
def read_spans(sums: Floats, rows: Ints, spans: Floats, out: Floats) -> None:
    """Fill `out`, of shape (k, rows, bins), with the bins of each of k time maps."""
    for i in range(len(spans)):
        resample_map(sums, rows, spans[i], 0, sums.shape[1] - 1, out.shape[2], out[i])


@exact_kernel
def coarsen_template(template: Floats, bins: int, coarse: int, out: Floats) -> None:
    """Average `template[:, :bins]` down to `coarse` bins."""
    rate = bins / coarse
    for c in range(len(template)):
        total, done, previous = 0.0, 0, 0.0
        for j in range(coarse):
            edge = (j + 1) * rate
            while done < min(int(edge), bins - 1):
                total += template[c, done]
                done += 1
            current = total + (edge - done) * template[c, done]
            out[c, j], previous = (current - previous) / rate, current


@inner_kernel
def standardize_row(x: Floats, c: int, bins: int, first: int, last: int, floor: float) -> tuple[float, float]:
    """Scale row `c` in place so that `[first, last)` has mean 0 and deviation 1; return what they were.

    `floor` is added to the variance, so a flat row stays flat.
    """
    origin, total, energy = x[c, first], 0.0, 0.0
    for t in range(np.uint64(first), np.uint64(last)):
        total += x[c, t] - origin
        energy += (x[c, t] - origin) ** 2
    offset = total / (last - first)
    mean, deviation = origin + offset, np.sqrt(max(energy / (last - first) - offset**2, 0.0) + floor)
    scale = 1 / deviation
    for j in range(bins):
        x[c, j] = (x[c, j] - mean) * scale
    return mean, deviation


@inner_kernel
def whiten_row(x: Floats, c: int, bins: int, first: int, last: int, floor: float) -> None:
    """Replace row `c` by `x[t] - WHITENING * x[t - 1]`, and standardize it."""
    previous = x[c, 0]
    for t in range(bins):
        current = x[c, t]
        x[c, t], previous = current - WHITENING * previous, current
    x[c, 0] = x[c, 1]
    standardize_row(x, c, bins, first, last, floor)


@inner_kernel
def _solve_knot_step(knots: Floats, system: Floats, bins: int) -> tuple[float, float]:
    """Add the warp prior to the tridiagonal normal equations, solve them and move the knots.

    Returns the largest move, in bins, and the code length of the knots in nats (Laplace approximation).
    """
    segments = len(knots) - 1
    width, span = (knots[-1] - knots[0]) / bins, bins / segments
    stiffness, cost = 1 / (WARP_DEVIATION**2 * span * max(span, _MIN_PRIOR_BINS)), 0.0
    determinant = stiffness
    for s in range(segments):
        excess = (knots[s + 1] - knots[s]) / width - span
        cost += 0.5 * stiffness * excess**2
        system[0, s] += stiffness
        system[0, s + 1] += stiffness
        system[1, s] -= stiffness
        system[2, s] += stiffness * excess
        system[2, s + 1] -= stiffness * excess
    for s in range(segments + 1):
        system[0, s] += 1 / (segments + 1)  # The position as a whole is known to a bin.
        if s:
            factor = system[1, s - 1] / system[0, s - 1]
            system[0, s] -= factor * system[1, s - 1]
            system[2, s] -= factor * system[2, s - 1]
        determinant *= system[0, s] / stiffness
        if s == segments or determinant > 1e100:
            cost, determinant = cost + 0.5 * np.log(determinant), 1.0
    move, largest = 0.0, 0.0
    for s in range(segments, -1, -1):
        move = (system[2, s] - system[1, s] * move) / system[0, s]
        knots[s] += min(max(move, -1.0), 1.0) * width
        largest = max(largest, abs(move))
    min_length, max_length, middle = (
        span * width / _MAX_WARP_RATIO,
        span * width * _MAX_WARP_RATIO,
        segments // 2,
    )
    for s in range(middle, segments):
        knots[s + 1] = min(max(knots[s + 1], knots[s] + min_length), knots[s] + max_length)
    for s in range(middle, 0, -1):
        knots[s - 1] = max(min(knots[s - 1], knots[s] - min_length), knots[s] - max_length)
    return largest, cost


@inner_kernel
def _correlate_whitened(
    shape: Floats, target: Floats, bins: int, first: int, last: int, floor: float
) -> float:
    """Like `whiten_row` on `shape`, in fewer passes. Returns its correlation with `target`, at least 0."""
    second = max(first, 1)
    previous = shape[0]
    origin = shape[second] - WHITENING * shape[second - 1]
    total, energy, product = 0.0, 0.0, 0.0
    for t in range(np.uint64(1), np.uint64(bins)):
        value, previous = shape[t] - WHITENING * previous - origin, shape[t]
        shape[t] = value
        if np.uint64(first) <= t < np.uint64(last):
            total, energy, product = total + value, energy + value * value, product + value * target[t]
    shape[0] = shape[1]
    mean = total / (last - first)
    scale = 1 / np.sqrt(max(energy / (last - first) - mean**2, 0.0) + floor)
    for j in range(bins):
        shape[j] = (shape[j] - mean) * scale
    return max(product * scale / (last - first), 0.0)


@inner_kernel
def _add_normal_equations(
    shape: Floats, target: Floats, bins: int, correlation: float, system: Floats
) -> None:
    """Add one channel to the rows of `system`: the diagonal, the off-diagonal and the gradient."""
    segments = system.shape[1] - 1
    rate, start = segments / bins, 1
    before, center = shape[0] + target[0], shape[1] + target[1]
    for s in range(segments):
        stop = min(bins - 1, int((s + 1) / rate + 0.5))
        # Moments in the fraction of the segment, from which those of its two knots follow.
        hessian_0 = hessian_1 = hessian_2 = gradient_0 = gradient_1 = squared_error = 0.0
        fraction = (start + 0.5) * rate - s
        for t in range(np.uint64(start), np.uint64(stop)):
            after = shape[t + np.uint64(1)] + target[t + np.uint64(1)]
            slope, error = after - before, target[t] - shape[t]
            # Central differences miss the finest detail, and alone would make the steps too long.
            energy = slope * slope + 0.2 * (after + before - 2 * center) ** 2
            hessian_0 += energy
            hessian_1 += energy * fraction
            hessian_2 += energy * fraction * fraction
            gradient_0 += slope * error
            gradient_1 += slope * error * fraction
            squared_error += error * error
            before, center, fraction = center, after, fraction + rate
        # A segment that fits far worse than the rest may lie outside the pattern, so it weighs less.
        weight = correlation**2 / max(1.01 - correlation**2, 0.5 * squared_error / max(stop - start, 1))
        system[0, s] += weight / 16 * (hessian_0 - 2 * hessian_1 + hessian_2)
        system[0, s + 1] += weight / 16 * hessian_2
        system[1, s] += weight / 16 * (hessian_1 - hessian_2)
        system[2, s] += weight / 4 * (gradient_0 - gradient_1)
        system[2, s + 1] += weight / 4 * gradient_1
        start = stop


@inner_kernel
def align_knots(
    sums: Floats,
    channels: Ints,
    noise_floors: Floats,
    knots: Floats,
    low: int,
    high: int,
    target: Floats,
    bins: int,
    first: int,
    last: int,
    scratch: Floats,
    system: Floats,
) -> tuple[float, float, float]:
    """Move `knots`, in place, by Gauss-Newton steps toward the whitened `target[:, :bins]`.

    Level and amplitude are estimated on the bins `[first, last)`, and each channel is weighted by its
    correlation. Returns the maximum and mean correlation, and the code length of the knots in nats.
    """
    segments, best, mean, cost = len(knots) - 1, 0.0, 0.0, 0.0
    for _ in range(6 if bins < 32 else 3):
        resample_map(sums, channels, knots, low, high, bins, scratch)
        for s in range(segments + 1):
            system[0, s] = system[1, s] = system[2, s] = 0.0
        best, mean = 0.0, 0.0
        for c in range(len(channels)):
            correlation = _correlate_whitened(scratch[c], target[c], bins, first, last, noise_floors[c])
            best, mean = max(best, correlation), mean + correlation / len(channels)
            _add_normal_equations(scratch[c], target[c], bins, correlation, system)
        moved, cost = _solve_knot_step(knots, system, bins)
        if moved < 0.2:
            break
    return best, mean, cost


@exact_kernel
def reparameterize_maps(maps: Floats, start: float, stop: float, segments: int) -> Floats:
    """Return maps of the template fractions `[start, stop]`, with knots evenly spaced on average.

    Outside [0, 1] a map is extrapolated at its mean slope.
    """
    count, old = len(maps), maps.shape[1] - 1
    mean, out = np.zeros(old + 1), np.empty((count, segments + 1))
    for i in range(count):
        for s in range(old + 1):
            mean[s] += (maps[i, s] - maps[i, 0]) / (maps[i, old] - maps[i, 0]) / count
    first, last, s = _interpolate_knot(mean, start), _interpolate_knot(mean, stop), 0
    for j in range(segments + 1):
        fraction = first + (last - first) * j / segments
        inside = min(max(fraction, 0.0), 1.0)
        while s < old - 1 and mean[s + 1] < inside:
            s += 1
        part = (inside - mean[s]) / (mean[s + 1] - mean[s])
        for i in range(count):
            beyond = (fraction - inside) * (maps[i, old] - maps[i, 0])
            out[i, j] = maps[i, s] + part * (maps[i, s + 1] - maps[i, s]) + beyond
    return out


@inner_kernel
def _interpolate_knot(knots: Floats, fraction: float) -> float:
    inside, segments = min(max(fraction, 0.0), 1.0), len(knots) - 1
    s = min(int(inside * segments), segments - 1)
    return knots[s] + (inside * segments - s) * (knots[s + 1] - knots[s]) + fraction - inside
