"""Train a model on a series, or apply a trained one, and convert its detections to patterns."""

from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.series import Series
from recurra.errors import InputError, import_extra
from recurra.formatting import format_list
from recurra.io.conversion import as_series
from recurra.io.serialization import FilePath, SavedFile
from recurra.methods.autoencoder import convolution
from recurra.methods.autoencoder.convolution import SHARPEN_RADIUS
from recurra.methods.autoencoder.detection import Detection, detect_occurrences, find_support
from recurra.methods.autoencoder.image import (
    BinnedSeries,
    compute_bin_edges,
    has_baseline_wander,
    subtract_baseline,
)
from recurra.methods.autoencoder.model import Autoencoder, deserialize_result
from recurra.methods.autoencoder.options import AutoencoderOptions, infer_length_limits, plan_networks
from recurra.methods.autoencoder.postprocessing import rank_detections, refit_filters
from recurra.methods.contract import RawPattern, SearchRequest, SearchResult


def train_model(request: SearchRequest, options: AutoencoderOptions) -> SearchResult:
    """Train the networks, and keep the filters that give patterns."""
    import_extra("torch", "torch", "the autoencoder")
    from recurra.methods.autoencoder.training import choose_device, compute_step_count, train_network

    series, context, device = request.series, request.context, choose_device(options.device)
    min_length, max_length = infer_length_limits(series, request.min_length, request.max_length)
    settings: dict[str, Any] = {
        "min_length": min_length,
        "max_length": max(min_length, max_length),
        "device": device,
    }
    if max_length < min_length or not np.ptp(series.values, axis=0).any():
        return SearchResult([], settings)
    segments = series.valid_segments[series.valid_segments[:, 1] - series.valid_segments[:, 0] >= min_length]
    layouts = plan_networks(series, int(np.diff(segments).sum()), min_length, max_length, options)
    detrended = [
        has_baseline_wander(channel, series.valid_segments, max_length, options.bins)
        if options.detrend is None
        else options.detrend
        for channel in series.values.T
    ]
    baselines = tuple(max_length if flag else 0 for flag in detrended)
    detrended_values = _subtract_baselines(series.values, series.valid_segments, baselines)
    edges = compute_bin_edges(detrended_values, series.valid_segments, options.bins)
    binned = BinnedSeries(detrended_values, segments, edges, options.bins)
    with context.track_progress(
        "Training", sum(compute_step_count(layout, options) for layout in layouts)
    ) as advance:
        trained = [train_network(binned, layout, options, device, advance) for layout in layouts]
    model = Autoencoder(
        filters=tuple(learned_filter for filters, _ in trained for learned_filter in filters),
        channels=series.channels,
        edges=edges,
        baselines=baselines,
        bins=int(options.bins),
        step=series.step,
        min_length=min_length,
        max_length=max_length,
        stretch=float(options.stretch),
        peaks=options.peaks,
        latent_limit=float(options.latent_limit),
        losses=tuple(tuple(losses) for _, losses in trained),
    )
    detections = detect_occurrences(model, binned, context)
    if options.refit and options.peaks == "decoder":
        detections = refit_filters(detections, model, binned, series.values, context)
    ranked = rank_detections(detections, series.values)[: request.max_patterns]
    model = replace(model, filters=tuple(detection.filter for detection, _ in ranked))
    patterns = [_build_pattern(*entry, number, model, binned) for number, entry in enumerate(ranked, 1)]
    settings["detrended"] = [name for name, flag in zip(series.channels, detrended, strict=True) if flag]
    return SearchResult(
        patterns, settings | {"networks": [layout.to_settings() for layout in layouts]}, model=model
    )


def apply_model(request: SearchRequest, source: Autoencoder | FilePath) -> SearchResult:
    """Find a trained model's patterns, with the bin edges and thresholds of its training data."""
    if not isinstance(source, Autoencoder | str | PathLike):
        raise InputError(f"model is {type(source).__name__}; give the .model of a result, or its file's path")
    trained = source if isinstance(source, Autoencoder) else deserialize_result(SavedFile(source))
    series, model = request.series, _rescale_model(trained, request)
    values = _select_model_channels(series, model.channels)
    binned = BinnedSeries(
        _subtract_baselines(values, series.valid_segments, model.baselines),
        series.valid_segments,
        model.edges,
        model.bins,
    )
    detections = detect_occurrences(model, binned, request.context)
    columns = tuple(column for column, name in enumerate(series.channels) if name in model.channels) or None
    patterns = [
        replace(
            _build_pattern(detection, score, detections.index(detection) + 1, model, binned), channels=columns
        )
        for detection, score in rank_detections(detections, values)
    ]
    settings = {
        name: getattr(model, name) for name in ("min_length", "max_length", "bins", "stretch", "peaks")
    }
    settings["model"] = repr(source) if isinstance(source, Autoencoder) else fspath(source)
    return SearchResult(
        patterns, settings, () if patterns else ("No pattern of the model occurs twice.",), trained
    )


def _rescale_model(model: Autoencoder, request: SearchRequest) -> Autoencoder:
    """Convert the model's lengths to the sampling rate and length limits of `request`."""
    scale = model.step / request.series.step if model.step and request.series.step else 1.0
    if any(learned_filter.decimation * scale < 0.25 for learned_filter in model.filters):
        raise InputError(
            f"the data is sampled {1 / scale:.3g} times as coarsely as the model's was; train a model on it"
        )
    min_length = request.min_length or max(2, round(model.min_length * scale))
    max_length = request.max_length or max(2, round(model.max_length * scale))
    if min_length > max_length:
        raise InputError(
            f"min_length ({min_length} samples) is above max_length ({max_length}); give both, or neither"
        )
    return replace(
        model,
        filters=tuple(
            replace(learned_filter, decimation=learned_filter.decimation * scale)
            for learned_filter in model.filters
        ),
        baselines=tuple(round(window * scale) for window in model.baselines),
        min_length=min_length,
        max_length=max_length,
    )


def _select_model_channels(series: Series, names: tuple[str, ...]) -> Floats:
    """The model's channels on the grid of the search."""
    if set(names) <= set(series.channels):
        return series.values[:, [series.channels.index(name) for name in names]]
    # They are spelled otherwise, unnamed, or constant here and so left out. This raises for a missing one.
    selected = as_series(series.log, channels=names, step=series.step)
    if not np.array_equal(selected.valid_segments, series.valid_segments):
        raise InputError(f"other channels cover other times than the model's; give only {format_list(names)}")
    return selected.values


def _subtract_baselines(values: Floats, segments: Ints, baselines: tuple[int, ...]) -> Floats:
    pairs = zip(values.T, baselines, strict=True)
    return np.column_stack([subtract_baseline(channel, segments, window) for channel, window in pairs])


def _build_pattern(
    detection: Detection, score: float, number: int, model: Autoencoder, binned: BinnedSeries
) -> RawPattern:
    details = {
        "filter": number,
        "peaks": detection.heights.round(3).tolist(),
        "pictures": build_filter_images(detection, model, binned),
    }
    return RawPattern(detection.intervals.astype(float), score, details=details)


_EXCERPT_FILTER_LENGTHS = 4
"""The length of the excerpt in the report, in filter lengths."""


def build_filter_images(detection: Detection, model: Autoencoder, binned: BinnedSeries) -> dict[str, Any]:
    """Return the JSON data of the paper's Figures 2 and 3: a filter and its response at its highest peak.

    Images are (columns, channels * bins), in per cent of their largest absolute weight.
    """
    learned_filter, best = detection.filter, int(detection.heights.argmax())
    (start, stop), width = detection.intervals[best], detection.windows[best, 1]
    segment = binned.find_segments(np.array([start]))
    columns = _EXCERPT_FILTER_LENGTHS * len(learned_filter.encoder)
    excerpt_start = detection.windows[best, 0] - width * round((columns - (stop - start) / width) / 2)
    symbols = binned.render_columns(excerpt_start + width * np.arange(columns + 1)[None], segment)
    padded = np.pad(symbols, ((0, 0), (SHARPEN_RADIUS, SHARPEN_RADIUS), (0, 0)), mode="edge")
    activations = np.maximum(
        convolution.compute_responses(padded, learned_filter.encoder[None]) + np.float32(learned_filter.bias),
        0,
    )
    sharpened = np.maximum(convolution.sharpen_responses(activations)[0, :, 0], 0)
    latent = np.flatnonzero(sharpened > model.latent_limit * sharpened.max())
    column_intervals = (detection.intervals - excerpt_start) / width
    is_visible = (column_intervals[:, 1] > 0) & (column_intervals[:, 0] < columns)
    return {
        "channels": list(model.channels),
        "bins": model.bins,
        "decimation": learned_filter.decimation,
        "encoder": _to_percent(learned_filter.encoder),
        "decoder": _to_percent(learned_filter.decoder),
        "refitted": None if learned_filter.refitted is None else _to_percent(learned_filter.refitted),
        "support": list(find_support(learned_filter, model)),
        "stretch": float(width / learned_filter.decimation),
        "input": symbols[0].tolist(),
        "occurrences": column_intervals[is_visible].clip(0, columns).round(1).tolist(),
        "latent": [[int(column), round(float(sharpened[column]), 4)] for column in latent],
    }


def _to_percent(image: Floats) -> list[list[int]]:
    return np.rint(100 * image / max(float(np.abs(image).max()), 1e-30)).astype(int).tolist()
