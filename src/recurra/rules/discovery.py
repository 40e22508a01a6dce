"""`discover_rules`: learn rules on the blocks of a log, replay them on all of it, and rank them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recurra.blockwise.intervals import select_evenly
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.errors import InputError, check_int
from recurra.formatting import format_count
from recurra.io.conversion import as_series
from recurra.io.paths import PathLike
from recurra.kernels.distances.measures import Measure
from recurra.kernels.intervals import compute_covered_lengths
from recurra.rules.evaluation import replay_rules
from recurra.rules.learning.discovery import RuleOptions, RuleSearch, find_channel_columns
from recurra.rules.precursors.selection import MIN_EVENT_COUNT, TargetSearch
from recurra.rules.results import RuleResult
from recurra.rules.rule import Rule, Rules
from recurra.rules.targets import TargetEvents, locate_target
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import SEARCH_COST, Memory

_MAX_SEARCHED_BLOCKS = 32
"""Rules without a target are learnt on this many evenly spaced blocks, and ranked on all."""
_POOL_FACTOR = 4
"""This many times `max_rules` of the blocks' rules are replayed on the whole log."""


def discover_rules(
    data: Any,
    max_lag: int | str,
    measure: str = "euclidean",
    *,
    target: Any = None,
    min_lead: int | str = 0,
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    split: float | None = None,
    antecedent_channels: Sequence[str] | None = None,
    consequent_channels: Sequence[str] | None = None,
    max_rules: int = 10,
    band: float | None = None,
    p: float | None = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Rules:
    """Find the shapes that warn of a `target`, or without one the shapes that predict other shapes.

    Parameters
    ----------
    data : array, frame, Log, path or a list of these
        As for `discover`.
    max_lag : int or str
        The longest time from the antecedent's stop to the start of what it predicts: samples, or a duration
        such as "20s" if the data has times.
    measure : str
        The distance that fires a rule, as for `distance`.
    target : optional
        The events to warn of: a pattern or several; the result of `match`, `find_events` or
        `detect_anomalies`; a `Baseline`; or a table with the columns `start` and, for several recordings,
        `recording`. An event begins at the start of its interval. A result from other rows than those of
        `data` is detected in `data` again.
    min_lead : int or str
        The shortest useful warning, in the units of `max_lag`. A later firing is a false alarm.
    min_length, max_length : int or str, optional
        Bounds on the length of the recurring shapes that rules are made from, in the units of `max_lag`.
        With a `target`, on the length of the antecedent.
    split : float, optional
        The fraction of such a shape that becomes the antecedent. If given, rules are made in no other way.
        It does not apply with a `target`.
    antecedent_channels, consequent_channels : sequence of str, optional
        The channels that each side may use; by default all. With a `target`, `consequent_channels` are
        those in which it is drawn; by default its own.
    max_rules : int
        The maximum number of rules to return.
    band, p : float, optional
        The setting of `measure`, as for `distance`.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Rules
        The rules that are significantly better than random firings, by descending score; those that only
        restate a cycle come last. There may be none, with the reason in `notes`.
    """
    checked_measure, max_rules = Measure.from_arguments(measure, band, p), check_int(max_rules, "max_rules")
    if target is not None and split is not None:
        raise InputError(f"split is {split!r}, but it applies only without a target; omit one of them")
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        events = None if target is None else locate_target(target, executor)
        series = executor.build_sample_series()
        notes = [*series.log.notes]
        if events is not None and consequent_channels is None:
            consequent_channels = [name for name in events.channels if name in series.channels] or None
        channels = (antecedent_channels, consequent_channels)
        series = _select_channels(series, channels, has_target=events is not None)
        notes += [
            f"Not searched: {name} ({why})."
            for name, why in series.unused.items()
            if name not in series.log.unused
        ]
        options = RuleOptions.from_arguments(
            series, max_lag, max_rules, min_lead, (min_length, max_length), split, channels
        )
        if events is None:
            rules, note = _learn_shape_rules(executor, series, options, checked_measure)
        else:
            rules, note = _learn_rules_for_target(
                executor, series, events, options, checked_measure, consequent_channels is not None
            )
        log = executor.metadata
        rules = [replace(rule, columns=log.channels, time=log.time, units=log.units) for rule in rules]
        results = (
            replay_rules(executor, Rules(tuple(rules)), {events.target: events} if events else {})
            if rules
            else ()
        )
    ranked = _rank_rules(results, is_pooled=events is None and executor.is_split)[:max_rules]
    settings = options.to_settings() | {"measure": checked_measure.name}
    return Rules(tuple(ranked), settings, log.units, (*notes, *([] if ranked else [note])))


def _select_channels(
    series: Series, channels: tuple[Sequence[str] | None, Sequence[str] | None], *, has_target: bool
) -> Series:
    """Drop the channels that neither side may use, which would only add time and gaps."""
    if channels[0] is None or (channels[1] is None and not has_target):
        return series
    columns = sorted(
        {column for names in channels if names is not None for column in find_channel_columns(series, names)}
    )
    return replace(
        as_series(series.log, channels=[series.channels[column] for column in columns]), log=series.log
    )


def _learn_rules_for_target(
    executor: BlockExecutor,
    series: Series,
    events: TargetEvents,
    options: RuleOptions,
    measure: Measure,
    has_channels: bool,
) -> tuple[list[Rule], str]:
    """Return the rules, and a note in case there are none."""
    event_count = format_count(len(events.onsets), "event")
    if len(events.onsets) < MIN_EVENT_COUNT:
        return [], f"The target has {event_count} in the data, and a rule takes {MIN_EVENT_COUNT} or more."
    if not executor.is_split and np.ptp(series.valid_segments, axis=1).max() <= options.max_lag:
        return [], f"The data is too short for rules with a lag of {options.max_lag:,} samples."
    search = TargetSearch(executor, series, events, options, measure)
    rules = search.find_rules(has_consequent_columns=has_channels)
    note = f"No rule warns of the target's {event_count} better than chance."
    lead_rows = executor.compute_max_rows(options.max_lag - options.min_lead, series.step)
    if np.diff(events.onsets).mean() <= 1.5 * lead_rows:
        note += " They are so frequent that most random firings come true; lower max_lag."
    return rules, note


def _learn_shape_rules(
    executor: BlockExecutor, series: Series, options: RuleOptions, measure: Measure
) -> tuple[list[Rule], str]:
    """Return the best rules of each searched block, rank by rank, and a note in case there are none."""
    blocks = executor.plan_blocks(series)
    blocks = [blocks[index] for index in select_evenly(len(blocks), _MAX_SEARCHED_BLOCKS)]
    parts = list(
        executor.map_blocks(
            _search_block,
            blocks,
            [options] * len(blocks),
            measure,
            label="Learning rules",
            memory_cost=SEARCH_COST,
        )
    )
    rules = [_restore_rule(fields) for block_rules, _ in parts for fields in block_rules]
    rules.sort(key=lambda rule: (rule.number, -rule.score))
    return rules[: _POOL_FACTOR * options.max_rules], parts[0][1]


def _search_block(
    block: Block, options: RuleOptions, measure: Measure, context: ExecutionContext
) -> tuple[list[dict[str, Any]], str]:
    """Return the fields of each rule of one block, and the note for an empty result."""
    if (series := block.load_series()) is None:
        return [], "No rule beats chance."
    context.count_slots(SEARCH_COST.estimate_bytes(len(series), len(series.channels)))
    search = RuleSearch(series, options, context)
    return [vars(rule) for rule in search.find_rules(measure)], search.empty_result_note


def _restore_rule(fields: dict[str, Any]) -> Rule:
    """Return the rule with these `fields`, in which a checkpoint has turned tuples into lists."""
    tuples: dict[str, Any] = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Rule(**fields | tuples)


def _rank_rules(results: Sequence[RuleResult], *, is_pooled: bool) -> list[Rule]:
    """Number the rules by descending score, with those that restate a cycle last.

    Rules that are pooled from several blocks are scored on the whole log, and only the best of those that
    predict the same samples is kept.
    """
    selected: list[RuleResult] = []
    for result in sorted(
        (replace(result, rule=_update_statistics(result, is_pooled=is_pooled)) for result in results),
        key=lambda result: (result.rule.restates_cycle, -result.rule.score),
    ):
        if not is_pooled or (
            result.rule.score > 0 and not any(_is_duplicate(result, other) for other in selected)
        ):
            selected.append(result)
    return [replace(result.rule, number=number) for number, result in enumerate(selected, 1)]


def _update_statistics(result: RuleResult, *, is_pooled: bool) -> Rule:
    rule = replace(result.rule, restates_cycle=result.restates_cycle)
    if not (rule.target or is_pooled) or not result.came_true.any():
        return replace(rule, score=0.0) if is_pooled else rule
    support = int(result.judged.sum())
    bits = rule.bits * support / max(rule.support, 1)
    score = result.skill if rule.target else bits * max(1 - result.q, 0) ** 2
    return replace(rule, support=support, pause=result.lead_time, bits=bits, score=score)


def _is_duplicate(result: RuleResult, better: RuleResult) -> bool:
    """Return whether half the hits of `result` overlap one of `better` in both antecedent and consequent."""
    if set(result.rule.consequent_channels).isdisjoint(better.rule.consequent_channels):
        return False

    def list_intervals(each: RuleResult) -> tuple[Any, Any]:
        stops = each.timeline_stops[each.came_true]
        starts = np.sort(stops + each.leads[each.came_true].astype(np.int64))
        return stops[:, None] + [-len(each.rule.antecedent), 0], starts[:, None] + [
            0,
            len(each.rule.consequent),
        ]

    return all(
        2 * compute_covered_lengths(intervals, other).sum()
        >= min(np.diff(intervals).sum(), np.diff(other).sum())
        for intervals, other in zip(list_intervals(result), list_intervals(better), strict=True)
    )
