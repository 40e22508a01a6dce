"""Series in which nothing recurs. Each function takes a generator and the shape (samples, channels)."""

import numpy as np
from numpy.random import Generator

from recurra.arrays import Floats
from recurra.datasets.parameters import Shape, check_value_count
from recurra.errors import check_int, check_number


def generate_white_noise(rng: Generator, shape: Shape) -> Floats:
    """Independent normal samples."""
    return rng.normal(size=shape)


def generate_walk(rng: Generator, shape: Shape, *, noise: float = 0.0) -> Floats:
    """A Gaussian random walk of unit steps, plus white noise of deviation `noise`."""
    return generate_white_noise(rng, shape).cumsum(0) + check_number(
        noise, "noise", minimum=0
    ) * generate_white_noise(rng, shape)


def generate_smooth_noise(rng: Generator, shape: Shape, *, width: int = 20) -> Floats:
    """White noise through a Gaussian filter of deviation `width` samples, at unit variance."""
    from scipy.signal import oaconvolve

    radius = 8 * (width := check_int(width, "width"))
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)[:, None]
    noise = generate_white_noise(rng, (shape[0] + 2 * radius, shape[1]))
    filtered = oaconvolve(noise, kernel / kernel.sum(), "valid", axes=0)
    return filtered * np.sqrt(2 * np.sqrt(np.pi) * width)


def generate_heavy_tailed_walk(rng: Generator, shape: Shape, *, freedom: float = 2.0) -> Floats:
    """A walk that sometimes jumps: its steps are Student's t with `freedom` degrees of freedom."""
    return rng.standard_t(check_number(freedom, "freedom", minimum=0.5), shape).cumsum(0)


def generate_bursty_walk(rng: Generator, shape: Shape, *, width: int = 200) -> Floats:
    """A walk with a step deviation that varies over about `width` samples."""
    return (generate_white_noise(rng, shape) * np.exp(generate_smooth_noise(rng, shape, width=width))).cumsum(
        0
    )


def generate_trending_walk(rng: Generator, shape: Shape, *, slope: float = 0.2) -> Floats:
    """A walk of unit steps that drifts by `slope` per sample."""
    return (generate_white_noise(rng, shape) + check_number(slope, "slope")).cumsum(0)


def generate_quantized_walk(rng: Generator, shape: Shape, *, resolution: float = 5.0) -> Floats:
    """A walk of unit steps, rounded to multiples of `resolution`."""
    resolution = check_number(resolution, "resolution", minimum=1e-6)
    return np.rint(generate_walk(rng, shape) / resolution) * resolution


def generate_skewed_noise(rng: Generator, shape: Shape, *, width: int = 10, sigma: float = 0.7) -> Floats:
    """Log-normal noise: `exp(sigma * x)`, where x is unit-variance noise smoothed over `width` samples."""
    sigma = check_number(sigma, "sigma", minimum=1e-6, maximum=10)
    return np.exp(sigma * generate_smooth_noise(rng, shape, width=width))


def generate_ringing_noise(
    rng: Generator, shape: Shape, *, period: float = 40.0, bandwidth: float = 0.5, order: int = 3
) -> Floats:
    """White noise through a Butterworth band-pass filter, at unit variance and independent in each channel.

    The pass band is centred on a `period` in samples. `bandwidth` is its half-power width as a fraction of
    the centre frequency, so a smaller value rings longer. `order=1` is a two-pole resonator.
    """
    from scipy.signal import butter, sosfilt, unit_impulse

    period = check_number(period, "period", minimum=4, maximum=10_000)
    bandwidth = check_number(bandwidth, "bandwidth", minimum=0.01, maximum=1)
    check_number(check_int(order, "order"), "order", maximum=8)
    band = (1 + np.array([-0.5, 0.5]) * bandwidth) / period
    sections = butter(order, band, "bandpass", fs=1, output="sos")
    transient_length = round(4 * order * period / bandwidth)  # The impulse response has decayed by then.
    check_value_count((shape[0] + transient_length) * shape[1])
    excitation = generate_white_noise(rng, (shape[0] + transient_length, shape[1]))
    gain = np.linalg.norm(sosfilt(sections, unit_impulse(transient_length)))
    return sosfilt(sections, excitation, axis=0)[transient_length:] / gain
