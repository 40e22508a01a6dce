"""The data of the log explorer, `templates/explorer.js`: the log, and the marks of each pattern in it."""

from typing import Any

import numpy as np

from recurra.report import packing, theme
from recurra.report.precision import choose_fit_decimals
from recurra.report.shapes import MAX_CURVE_POINTS, MAX_PLOT_CHANNELS, resample_columns
from recurra.report.summaries import get_phase_bounds, get_template
from recurra.results.occurrences import Occurrences, Stretches
from recurra.results.patterns import Entries, Pattern, sort_channels_by_prominence
from recurra.results.timeline import Timeline

_MAX_TOTAL_TEMPLATE_POINTS = 50_000
"""Per channel, for all patterns together."""
_MIN_TEMPLATE_POINTS = 24


def build_explorer_data(
    timeline: Timeline, entries: Entries, unmatched: Stretches | None, *, highlights_unmatched: bool
) -> tuple[dict[str, Any], list[str]]:
    """Return the data of the log explorer, and a note for each size limit that applied.

    Unless `highlights_unmatched`, the close-up colours an unmatched stretch only while it is selected.
    """
    channels = sort_channels_by_prominence(timeline.series.channels, [pattern for pattern, _ in entries])
    point_count = int(
        np.clip(_MAX_TOTAL_TEMPLATE_POINTS // max(len(entries), 1), _MIN_TEMPLATE_POINTS, MAX_CURVE_POINTS)
    )
    intervals: list[Stretches] = [occurrences for _, occurrences in entries]
    groups = [_build_group(pattern, occurrences, point_count) for pattern, occurrences in entries]
    if unmatched:
        intervals.append(unmatched)
        color = theme.with_opacity(theme.TEXT_COLOR if highlights_unmatched else theme.MUTED_COLOR, 1)
        groups.append(
            {"number": 0, "tag": "?", "label": "no pattern", "id": "unmatched", "color": color}
            | {"isHighlighted": highlights_unmatched, "count": len(unmatched)}
        )
    log = packing.pack_log(timeline, channels[: packing.MAX_LOG_CHANNELS])
    is_excerpt = bool(timeline.series.log.full_size_description)
    limits = {
        "The log is too large to show: the view holds its start, and a few occurrences of each pattern.": (
            is_excerpt
        ),
        f"The view of the log holds {packing.MAX_LOG_CHANNELS} of the {len(channels)} channels.": (
            len(channels) > packing.MAX_LOG_CHANNELS
        ),
        f"The view of the log keeps the extremes of every {2 * log['stride']} samples.": log["stride"] > 1,
        f"The view of the log marks {packing.MAX_MARKS:,} occurrences, from the best fit to the worst.": (
            sum(map(len, intervals)) > packing.MAX_MARKS
        ),
    }
    data = {
        "excerpt": is_excerpt,
        "log": log,
        "groups": groups,
        "marks": packing.pack_marks(timeline, intervals),
    }
    return data, [note for note, applies in limits.items() if applies]


def _build_group(pattern: Pattern, occurrences: Occurrences, point_count: int) -> dict[str, Any]:
    template = get_template(pattern)[:, :MAX_PLOT_CHANNELS]
    return {
        "number": pattern.number,
        "tag": str(pattern.number),
        "name": pattern.name,
        "label": pattern.label,
        "id": f"pattern-{pattern.number}",
        "color": theme.get_color(pattern.number),
        "isHighlighted": True,
        "count": len(occurrences),
        "channels": pattern.channels,
        "template": packing.pack_curves(resample_columns(template, min(point_count, len(template))).T),
        "phases": get_phase_bounds(pattern).round(4).tolist(),
        "normalize": pattern.normalize,
        "fitDecimals": choose_fit_decimals(occurrences.fit),
    }
