"""The null hypothesis: a family of covariance models for a machine that does not change.

Blocks may be autocorrelated, up to a random walk, and those of a session, a day, a week, a month or a
campaign may share an offset. Which model holds is unknown, so every test averages over the family,
weighted by the restricted likelihood (REML).
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.special import stdtr, stdtrit

from recurra.arrays import Floats, Ints
from recurra.trends.statistics.observations import BlockSeries
from recurra.trends.statistics.periods import choose_periods

_AUTOREGRESSIVE_MODELS = (
    # The AR(1) coefficient, the fraction of the variance that is white, and the prior.
    (0.0, 0.0, 0.22),
    (0.3, 0.0, 0.04),
    (0.55, 0.0, 0.04),
    (0.8, 0.0, 0.05),
    (0.9999, 0.0, 0.5),
    (0.85, 0.25, 0.08),
    (0.9999, 0.0002, 0.07),
)
"""A coefficient of 0.9999 is a random walk. The priors are least favourable rather than realistic: each is
about as large as it must be for the tests to keep their level under that model."""
_NOMINAL_BLOCK_COUNT, _WHITE_PRIOR_FACTORS = 20, (0.25, 5.0)
"""The prior of white noise grows with the square of the number of blocks, within these factors.

Few blocks cannot reveal their autocorrelation, and many do. This keeps the level of the tests about even.
"""
_SAMPLING_BAYES_FACTOR = 100.0
"""The prior of white noise is this many times larger if sampling error explains all local scatter."""
_MODELS_WITH_OFFSETS, _MODEL_PRIORS_WITH_OFFSETS = [0, 2, 4], (0.34, 0.09, 0.18)
"""The rows of `_AUTOREGRESSIVE_MODELS` that are also combined with offsets, and their relative priors."""
_OFFSET_VARIANCES = (2.0, 20.0, 300.0, 1e4, 1e7)
"""The variance of a session's or a day's offset, over that of the noise between neighbouring blocks."""
_OFFSET_PRIOR = 0.98
_OFFSET_PRIOR_EXPONENT = 0.2
"""Large offsets are favoured, so that three days which happen to line up are weak evidence."""
_PERIOD_PRIOR = 0.25
"""The prior of an offset for each week, month or campaign, as `choose_periods` finds them."""
_INTERVAL_GRID = np.linspace(0, 24)


@dataclass(frozen=True)
class Estimate:
    """A number with its 95% interval, and its two-sided p-value against zero."""

    value: float
    half_width: float
    p_value: float
    degrees_of_freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - self.half_width, self.value + self.half_width

    @property
    def standard_error(self) -> float:
        """That of Student's t distribution with the same interval."""
        return self.half_width / float(stdtrit(self.degrees_of_freedom, 0.975))

    @classmethod
    def from_standard_error(cls, value: float, standard_error: float, degrees_of_freedom: float) -> Estimate:
        half_width = standard_error * float(stdtrit(degrees_of_freedom, 0.975))
        p_value = float(2 * stdtr(degrees_of_freedom, -abs(value) / standard_error))
        return cls(value, half_width, p_value, degrees_of_freedom)


NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan, math.nan)


@dataclass(frozen=True, eq=False)
class NoiseFamily:
    """The covariance models of one series, each up to a common factor."""

    covariances: Floats
    """(model_count, block_count, block_count)"""
    whiteners: Floats
    """The inverses of their Cholesky factors."""
    log_weights: Floats
    """(model_count,) the log prior, less half the log determinant."""
    resolution: float

    @classmethod
    def from_series(cls, series: BlockSeries) -> NoiseFamily:
        covariances, priors = _build_covariances(series)
        priors[0] *= _compute_sampling_evidence(series)
        whiteners = np.stack([dtrtri(dpotrf(matrix, lower=True)[0], lower=True)[0] for matrix in covariances])
        log_weights = np.log(priors) + np.log(whiteners.diagonal(axis1=1, axis2=2)).sum(1)
        return cls(covariances, whiteners, log_weights, series.resolution)

    def whiten_columns(self, columns: Floats, design: Floats) -> tuple[Floats, Floats]:
        """Whiten `columns` under each model, and project out `design`.

        Returns the (model_count, block_count, column_count) residuals, and the `log_weights` with the
        coefficients of `design` integrated out.
        """
        basis, triangle = np.linalg.qr(self.whiteners @ design)
        whitened = self.whiteners @ columns
        log_volumes = np.log(np.abs(triangle.diagonal(axis1=1, axis2=2)) + 1e-300).sum(1)
        return whitened - basis @ (basis.mT @ whitened), self.log_weights - log_volumes

    def estimate_contrast(
        self, value: float, contrast: Floats, design: Floats, residuals: Floats
    ) -> Estimate:
        """Return the uncertainty of `value`, which is `contrast` times the series' values.

        `residuals` are those of the fit of `design`. The value's distribution is a mixture of Student's t,
        with a component for each covariance model.
        """
        degrees_of_freedom = len(design) - design.shape[1]
        whitened, log_weights = self.whiten_columns(residuals[:, None], design)
        variances = (whitened[..., 0] ** 2).sum(1) / degrees_of_freedom + self.resolution**2
        log_posterior = log_weights - degrees_of_freedom / 2 * np.log(variances)
        posterior = np.exp(log_posterior - log_posterior.max())
        posterior /= posterior.sum()
        errors = np.sqrt(variances * (self.covariances @ contrast @ contrast)) + 1e-300
        errors, posterior = errors[posterior > 1e-12], posterior[posterior > 1e-12]
        likely_errors = errors[posterior > 1e-3]
        widths = likely_errors.min() * (likely_errors.max() / likely_errors.min()) ** _INTERVAL_GRID
        widths = np.r_[abs(value), widths * stdtrit(degrees_of_freedom, 0.975)]
        tails = 2 * stdtr(degrees_of_freedom, -widths[:, None] / errors) @ posterior
        half_width = np.interp(-0.05, -tails[1:], widths[1:])
        return Estimate(value, float(half_width), min(float(tails[0]), 1.0), degrees_of_freedom)


def _build_covariances(series: BlockSeries) -> tuple[Floats, Floats]:
    """Return the covariance matrices and their prior probabilities."""
    # The bound keeps the matrices positive definite in floating point when the values are free of noise.
    modes = series.error_modes / max(series.local_scale, 1e-4 * np.abs(series.error_modes).max(initial=0))
    covariances = (
        _build_autoregressive_covariances(len(series)) + np.diag(1 / series.weights - 1) + modes @ modes.T
    )
    priors = np.array(_AUTOREGRESSIVE_MODELS)[:, -1]
    priors[0] *= np.clip((len(series) / _NOMINAL_BLOCK_COUNT) ** 2, *_WHITE_PRIOR_FACTORS)
    priors /= priors.sum()
    structures, offset_prior = _list_offset_structures(series)
    if not structures:
        return covariances, priors
    offsets = np.multiply.outer(_OFFSET_VARIANCES, structures).reshape(-1, 1, len(series), len(series))
    with_offsets = (offsets + covariances[_MODELS_WITH_OFFSETS]).reshape(-1, len(series), len(series))
    variance_priors = np.repeat(_OFFSET_VARIANCES, len(structures)) ** _OFFSET_PRIOR_EXPONENT
    offset_priors = np.outer(variance_priors, _MODEL_PRIORS_WITH_OFFSETS).ravel()
    return (
        np.concatenate([covariances, with_offsets]),
        np.r_[(1 - offset_prior) * priors, offset_prior * offset_priors / offset_priors.sum()],
    )


def _compute_sampling_evidence(series: BlockSeries) -> float:
    """Return the Bayes factor for white noise from the known `sampling_scale`; 1 if blocks scatter far more.

    Every other model adds variance between neighbouring blocks to that of sampling.
    """
    if not series.sampling_scale:
        return 1.0
    # The logarithm of a robust scale of n differences has a standard error of about 1.2 / sqrt(n).
    z_score = math.log(series.local_scale / series.sampling_scale) * math.sqrt(len(series)) / 1.2
    # Below 0 it is the likelihood ratio against a model that adds one standard error.
    return 1 + _SAMPLING_BAYES_FACTOR * math.exp(-(z_score**2) / 2 if z_score > 0 else min(-z_score, 4.0))


def _list_offset_structures(series: BlockSeries) -> tuple[list[Floats], float]:
    """Return the covariance matrices of offsets with variance 1, and the prior that any of them applies."""

    def build_structure(labels: Ints) -> Floats:
        return (labels[:, None] == labels).astype(float)

    groupings = {
        (structure := build_structure(labels)).tobytes(): structure
        for labels in (series.blocks.sessions, series.blocks.days)
        if 1 < len(set(labels.tolist())) < len(labels)
    }
    if not (structures := list(groupings.values())):
        periods = choose_periods(series)
        return [] if periods is None else [build_structure(periods)], _PERIOD_PRIOR
    if len(structures) > 1:  # Sessions differ only where days do too.
        structures[0] = structures[0] + structures[1]
    return structures, _OFFSET_PRIOR


@lru_cache(maxsize=32)
def _build_autoregressive_covariances(count: int) -> Floats:
    """Return the matrices of `_AUTOREGRESSIVE_MODELS`, scaled so that neighbours differ with variance 2."""
    coefficients, white_fractions, _ = np.array(_AUTOREGRESSIVE_MODELS).T[..., None, None]
    lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
    correlations = (1 - white_fractions) * coefficients**lags + white_fractions * (lags == 0)
    return correlations / (1 - correlations[:, :1, 1:2])
