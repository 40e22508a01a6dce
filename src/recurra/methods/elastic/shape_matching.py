"""Search for a known shape by the detail code."""

import math
from dataclasses import replace

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.methods.elastic.attributes import compute_median, fit_attribute_priors
from recurra.methods.elastic.candidates import Alignments, ShapeModel, ShapeScorer
from recurra.methods.elastic.details import MatchQuery, ShapeDetails, decode_shape
from recurra.methods.elastic.match_significance import DECISIVE_MARGIN, MatchSignificanceTest
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.pyramid import BINS
from recurra.methods.elastic.warping import coarsen_template, read_spans, reparameterize_maps

_MIN_GAIN = PARAMETERS.match_gain_margin
_MIN_GAIN_RATIO = 0.75 * PARAMETERS.min_gain_ratio
"""Lower than in discovery, since a match is not aligned a second time."""


def match_shape(scorer: ShapeScorer, query: MatchQuery) -> Alignments:
    """Return the disjoint matches of `query`, best first."""
    if details := decode_shape(query):
        return _match_discovered_shape(scorer, query, details)
    for model in _select_models(scorer, query):
        if len((matches := _match_untested_shape(scorer, model)).maps):
            break
    return matches


def _match_discovered_shape(scorer: ShapeScorer, query: MatchQuery, details: ShapeDetails) -> Alignments:
    """Return the matches that pass the thresholds in `details`, which discovery has tested."""
    model = replace(
        _build_model(scorer, query, details.bins, details.segments), predictors=details.predictors
    )
    position_cost = scorer.compute_position_cost(model.length, model.bins, 1)
    # The threshold is capped, so that the pattern is found in noisier data than it came from.
    min_gain = max(min(_MIN_GAIN_RATIO * details.gain, 3 * position_cost), _MIN_GAIN)
    min_correlation = max(details.min_correlation, 0.7 if details.loose else 0.9)
    found = _find_alignments(scorer, model, min_gain, min_correlation)
    # The cost of each position falls with the number of occurrences.
    ranks = np.arange(1, len(found.maps) + 1)
    thresholds = np.maximum(min_gain, position_cost - np.log(np.maximum(ranks, len(query.lengths))))
    count = ranks[found.gains > thresholds].max(initial=0)
    is_near_match = (found.correlations > min_correlation) & found.is_typical
    # In a long log, chance matches correlate with any shape, but do not share its detail.
    if not details.loose:
        is_near_match &= found.gains > details.gain / 3 - 4
    # Resampling blurs the edges of a template, which then loses the gain of a sharp, clean copy.
    is_near_match |= find_copies(scorer, query, found)
    return found.select_rows(_drop_inconsistent_gains(found.gains, ranks <= count) | is_near_match)


def find_copies(scorer: ShapeScorer, query: MatchQuery, found: Alignments) -> Mask:
    """Return which of `found` equal the template at its level and amplitude, but for a small error."""
    signal, channels = scorer.signal, query.channels
    template = ((query.template[:, channels] - signal.centers[channels]) / signal.scales[channels]).T
    rows = np.flatnonzero(found.correlations > 0.9)
    is_copy, bin_count = np.zeros(len(found.maps), bool), min(template.shape[1] // 3, BINS)
    if not len(rows) or bin_count < 2:
        return is_copy
    expected, bins = np.empty((1, len(channels), bin_count)), np.empty((len(rows), len(channels), bin_count))
    sums = np.pad(template.cumsum(1), ((0, 0), (1, 0)))
    read_spans(
        np.ascontiguousarray(sums), np.arange(len(channels)), np.array([[0.0, template.shape[1]]]), expected
    )
    read_spans(signal.sums, channels, np.ascontiguousarray(found.maps[rows]), bins)
    is_copy[rows] = ((bins - expected) ** 2).mean((1, 2)) < (
        2 * PARAMETERS.max_copy_distance
    ) ** 2 * expected.var(2).mean()
    return is_copy


def _match_untested_shape(scorer: ShapeScorer, model: ShapeModel) -> Alignments:
    """Return the matches of `model` that are significant in this series."""
    min_correlation = PARAMETERS.min_match_correlation
    found = _find_alignments(scorer, model, _MIN_GAIN, min_correlation)
    if not len(found.maps):
        return found
    significance = MatchSignificanceTest(scorer, model, min_correlation)
    is_match = _drop_inconsistent_gains(found.gains, significance.select_by_gain(found, _MIN_GAIN))
    # As in discovery, a near match correlates nearly as well as the other matches.
    error = 1 - np.sort(found.correlations)[-2:][0]
    min_correlation = max(min_correlation, 1 - PARAMETERS.near_match_error_ratio * error - 0.01)
    is_near_match = (found.correlations > min_correlation) & found.is_typical & ~is_match
    is_match[is_near_match] = significance.select_by_correlation(found.select_rows(is_near_match))
    return found.select_rows(is_match)


def _find_alignments(
    scorer: ShapeScorer, model: ShapeModel, min_gain: float, min_correlation: float
) -> Alignments:
    """Return disjoint aligned windows by descending gain. The two thresholds only end the search."""
    threshold = max(min_gain, scorer.compute_position_cost(model.length, model.bins, 1) / 2)
    found = scorer.search_with_restarts(model, threshold, min_correlation=min_correlation)
    return found.select_rows(scorer.select_disjoint(found.maps, model.channels, found.gains, -math.inf))


def _drop_inconsistent_gains(gains: Floats, is_selected: Mask) -> Mask:
    """Return `is_selected` without the rows whose `gains`, in descending order, are far below the median."""
    # The best is left out: it may be the very samples that the shape was cut from.
    other_gains = gains[is_selected][1:]
    return is_selected & (
        gains > (_MIN_GAIN_RATIO * compute_median(other_gains) if len(other_gains) > 1 else -math.inf)
    )


def _build_model(scorer: ShapeScorer, query: MatchQuery, bins: int, segments: int) -> ShapeModel:
    signal, channels = scorer.signal, query.channels
    centers, scales = signal.centers[channels], signal.scales[channels]
    rows = np.ascontiguousarray(((query.template - query.template[0])[:, channels] / scales).T)
    if rows.shape[1] < 2 * bins:  # Means of so few samples would form steps.
        positions = (np.arange(4 * bins) + 0.5) / (4 * bins) * rows.shape[1] - 0.5
        rows = np.array([np.interp(positions, np.arange(len(row)), row) for row in rows])
    template = np.empty((len(channels), bins))
    coarsen_template(rows, rows.shape[1], bins, template)
    # The amplitudes were measured on single samples; those of bins lack the noise.
    deviations = np.maximum(template.std(1), 1e-200)
    amplitudes = np.maximum(query.amplitudes[:, channels] / scales, 1e-200)
    amplitudes = np.ascontiguousarray(amplitudes * (deviations / np.median(amplitudes, axis=0)))
    levels = np.ascontiguousarray((query.levels[:, channels] - centers) / scales)
    priors = fit_attribute_priors(query.lengths, levels, amplitudes, np.full(levels.shape, 2.5))
    template = (template - template.mean(1, keepdims=True)) / deviations[:, None]
    predictors = signal.get_view(channels, len(query.template) / bins, bins).predictors
    return ShapeModel(channels, template, float(len(query.template)), segments, priors, predictors)


def _select_models(scorer: ShapeScorer, query: MatchQuery) -> list[ShapeModel]:
    """Return the shape at one or two resolutions, to be tried in order until one has a match.

    At the first, its few best matches gain most. If it occurs only once, noise determines that choice, so the
    second is the resolution at which the single best match gains most, provided that gain is decisive.
    """
    max_bins = len(query.template) / scorer.signal.get_min_bin_width(query.channels)
    max_bins = min(max(max_bins, PARAMETERS.min_bins), PARAMETERS.max_bins)
    sizes = np.geomspace(min(16, max_bins), max_bins, 1 + round(math.log2(max(max_bins / 16, 1))))
    models = [
        _build_model(scorer, query, bins, max(2, bins // 10))
        for bins in np.unique(sizes.astype(int)).tolist()
    ]
    windows = scorer.pyramid.scan_template(models[0].template, query.channels, models[0].length)[:40]

    def score_model(model: ShapeModel) -> tuple[float, float, float]:
        found = scorer.align_to_model(reparameterize_maps(windows, 0.0, 1.0, model.segments), model)
        gains = found.gains[scorer.select_disjoint(found.maps, model.channels, found.gains, -math.inf)]
        gains -= scorer.compute_position_cost(model.length, model.bins, 1)
        # The best match may be the shape itself, with its noise, so it only breaks ties.
        return (
            float(gains[1:].clip(0).sum()),
            float(gains[1:2].max(initial=-math.inf)),
            float(gains[:1].sum()),
        )

    scores = [score_model(model) for model in models]
    first = max(range(len(models)), key=lambda index: scores[index])
    second = max(range(len(models)), key=lambda index: scores[index][-1])
    has_fallback = second != first and scores[second][-1] > DECISIVE_MARGIN
    return [models[first], models[second]] if has_fallback else [models[first]]
