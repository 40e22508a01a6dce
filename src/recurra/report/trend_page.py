"""The report of `recurra trend`: what changed, in words, over the evidence."""

from collections import defaultdict
from typing import Any

from recurra import formatting
from recurra.report.page import render_template
from recurra.report.summaries import PatternSummary, summarize_patterns
from recurra.report.trend_figures import build_fleet_stacks, build_trend_stacks, choose_example
from recurra.report.trend_occurrences import build_occurrence_list, list_unusual_occurrences
from recurra.trends import sentences
from recurra.trends.results import Trends
from recurra.trends.row import Trend
from recurra.trends.values import POOLED

_MAX_CARD_COUNT = 16
_MAX_UNUSUAL_COUNT = 200


def render_trend_page(trends: Trends) -> str:
    """Return the HTML of one offline page."""
    # A measure that is pooled gets one card on each machine, led by its pooled trend or else by its largest.
    groups: dict[tuple[Any, ...], list[Trend]] = defaultdict(list)
    pooled = [trend for trend in trends if trend.pattern == POOLED]
    pooled_names = {trend.response for trend in pooled}
    for trend in trends.changes:
        groups[
            trend.machine, trend.response, None if trend.response in pooled_names else trend.pattern
        ].append(trend)
    unchanged = [trend for trend in pooled if trend.model and not trend.changed]
    title = "No clear change" if any(trend.model for trend in trends) else trends.headline
    context = trends.context
    table, unusual = context.measurements.occurrences, list_unusual_occurrences(trends)
    summaries = summarize_patterns(
        context.patterns,
        [table.durations[table.pattern_indices == index] for index in range(len(context.patterns))],
        {**context.patterns.units, **context.units},
        has_times=context.measurements.step is not None,
    )
    summaries_by_number: dict[Any, PatternSummary] = {
        summary.pattern.number: summary for summary in summaries
    }
    return render_template(
        "trend.html",
        title=sentences.format_headline(trends.changes[0]) if groups else title,
        trends=trends,
        scope=_describe_scope(trends),
        groups=list(groups.values()),
        unchanged=unchanged[:_MAX_CARD_COUNT],
        max_card_count=_MAX_CARD_COUNT,
        build_stacks=lambda trend: build_trend_stacks(trends, trend),
        summaries=summaries,
        get_summary=lambda trend: summaries_by_number.get(choose_example(trends, trend).pattern),
        inspector=build_occurrence_list(trends, [entry["row_id"] for entry in unusual[:_MAX_UNUSUAL_COUNT]]),
        row_count=len(table) * len(context.options.responses),
        fleet=[
            build_fleet_stacks(trends, name)
            for name in dict.fromkeys(each.response for each in trends.comparisons)
        ],
        unusual=unusual,
        max_unusual_count=_MAX_UNUSUAL_COUNT,
        sentences=sentences,
        options=context.options,
        axis=context.layout.axis,
        has_machines=context.layout.machines[0] is not None,
    )


def _describe_scope(trends: Trends) -> str:
    context = trends.context
    text = formatting.format_count(len(context.measurements.occurrences), "occurrence")
    text += f" of {formatting.format_count(len(context.patterns), 'pattern')}"
    text += f" in {formatting.format_count(len(context.measurements.recording_names), 'recording')}"
    if context.layout.machines[0] is not None:
        text += f" of {formatting.format_count(len(context.layout.machines), 'machine')}"
    return text
