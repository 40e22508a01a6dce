"""`evaluate_rules`: replay rules on the blocks of a log, and merge the outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recurra.arrays import Ints
from recurra.blockwise.intervals import concatenate_columns
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.recording import Log
from recurra.errors import InputError
from recurra.io.lazy_log import LazyLog
from recurra.io.paths import PathLike
from recurra.rules.outcomes import EventTimeline
from recurra.rules.replay import compute_required_length, drop_unused_times, replay_rule
from recurra.rules.results import RuleResult, RuleResults
from recurra.rules.rule import Rule, Rules, Target, as_rules
from recurra.rules.targets import TargetEvents, locate_target
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import MATCH_COST, Memory

type _RuleTask = tuple[Rule, Ints | None]
"""A rule, and the events of its target in one block."""
type _RulePart = dict[str, Any] | str
"""The result of `replay_rule` for one block, or the error message if the block lacks the rule's values."""


def evaluate_rules(
    rules: Any,
    data: Any,
    *,
    target: Any = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> RuleResults:
    """Fire each rule on `data` as a `Monitor` would, and compare what followed with its prediction.

    Parameters
    ----------
    rules : Rules, Rule or list of Rule
        What `discover_rules` or `load` returns, one rule, or a list of rules.
    data : array, frame, Log, path or a list of these
        As for `discover`. Use data that the rules were not learnt on.
    target : optional
        The events in `data` that rules with a target should warn of, as for `discover_rules`. By default
        each rule's own target is detected in `data`.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    RuleResults
        One result for each rule, in order. It has `precision`, `recall`, `lead_time` and
        `false_alarms_per_hour`, and the same figures for random firings and for a timer.
    """
    rules = as_rules(rules)
    targets = dict.fromkeys(rule.target for rule in rules if rule.target)
    if target is not None and rules and not targets:
        raise InputError("target is given, but no rule was learnt for one; pass it to discover_rules too")
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        events = {each: locate_target(each if target is None else target, executor) for each in targets}
        results = replay_rules(executor, rules, events)
    untested = {each.rule: compute_required_length(each.rule) for each in results if np.isnan(each.r_error)}
    if untested and all(np.isnan(each.r_error) for each in results):
        rule = min(untested, key=untested.__getitem__)
        raise InputError(
            f"the data is too short to test on: rule {rule.number} needs {rule.span(untested[rule])} without "
            "a gap, for its antecedent, lag and consequent; give more data"
        )
    notes = [
        f"The data is too short for rule {rule.number}: it needs {rule.span(length)}."
        for rule, length in untested.items()
    ]
    return RuleResults(results, rules, (*executor.metadata.notes, *notes, *(() if rules else rules.notes)))


def replay_rules(
    executor: BlockExecutor, rules: Rules, events: Mapping[Target, TargetEvents]
) -> tuple[RuleResult, ...]:
    """Return each rule's result, given the `events` of each target. A block reports its owned rows."""
    for rule in rules:  # A missing channel raises here, before any block is read.
        rule.find(rule.antecedent_channels, executor.metadata.columns)
        rule.find(rule.consequent_channels, executor.metadata.columns)
    lengths = [len(rule.antecedent) + rule.horizon + len(rule.consequent) for rule in rules]
    radii = [
        int(executor.compute_max_rows(length, rule.step)) + 1
        for length, rule in zip(lengths, rules, strict=True)
    ]
    blocks = executor.plan_blocks(None, 4 * max(radii, default=0))
    # Workers do not need a target's detector, which may be large.
    plain_rules = [replace(rule, target=rule.target and Target(rule.target.name, None)) for rule in rules]
    tasks = [
        [
            (plain_rule, events[rule.target].select_block(executor, block) if rule.target else None)
            for rule, plain_rule in zip(rules, plain_rules, strict=True)
        ]
        for block in blocks
    ]
    parts = executor.map_blocks(_replay_block, blocks, tasks, label="Testing rules")
    results = [_merge_parts(*pair) for pair in zip(rules, zip(*parts, strict=True), strict=True)]
    if isinstance(executor.log, LazyLog):
        logs = [_read_firing_excerpt(executor, results, radii)] * len(rules)
    else:
        logs = [drop_unused_times(rule, executor.log) for rule in rules]
    names = executor.names
    return tuple(
        replace(
            result,
            recordings=names[result.recordings],
            event_recordings=names[result.event_recordings],
            log=log,
        )
        for result, log in zip(results, logs, strict=True)
    )


def _replay_block(block: Block, tasks: list[_RuleTask], context: ExecutionContext) -> list[_RulePart]:
    required_bytes = MATCH_COST.estimate_bytes(len(block), 1)
    shared = block, block.load_log(), 1 if context.cluster else max(1, context.threads // max(1, len(tasks)))
    return list(
        context.map(_try_replay, tasks, *shared, label="Testing rules", required_bytes=required_bytes)
    )


def _try_replay(task: _RuleTask, block: Block, log: Log, threads: int) -> _RulePart:
    try:
        return replay_rule(task[0], block, log, task[1], threads)
    except InputError as error:
        return str(error)


def _merge_parts(rule: Rule, block_parts: Sequence[_RulePart]) -> RuleResult:
    """Concatenate the outcomes of the blocks. Their grids are laid end to end for the timer."""
    if not (parts := [part for part in block_parts if not isinstance(part, str)]):
        raise InputError(str(block_parts[0]))
    firings, events = (concatenate_columns([part[key] for part in parts]) for key in ("firings", "events"))
    offsets = np.cumsum([0, *(part["sample_count"] for part in parts[:-1])])

    def concatenate_samples(arrays: list[Ints]) -> Ints:
        return np.concatenate([array + offset for array, offset in zip(arrays, offsets, strict=True)])

    timeline = EventTimeline(
        concatenate_samples([part["events"]["samples"] for part in parts]),
        concatenate_samples([part["segments"] for part in parts]),
        rule.min_lead,
        rule.horizon,
    )
    stops = concatenate_samples([part["firings"]["stops"] for part in parts])
    tested = [part for part in parts if part["moments"]]
    # `sum` rounds NumPy scalars differently from the Python floats that a checkpoint returns.
    total = math.fsum(part["moments"] for part in tested)
    r_error, chance_rate = (
        math.fsum(part["moments"] / total * part[name] for part in tested) if tested else np.nan
        for name in ("r_error", "chance_rate")
    )
    return RuleResult(
        rule=rule,
        firings=firings["rows"] + 1,
        **{
            name: firings[name]
            for name in ("recordings", "times", "distances", "errors", "leads", "positions")
        },
        events=events["rows"],
        event_recordings=events["recordings"],
        warned=events["warned"],
        r_error=r_error,
        chance_rate=chance_rate,
        moments=round(total),
        timeline=timeline,
        timeline_stops=np.where(firings["stops"] >= 0, stops, -1),
        log=Log(()),
    )


def _read_firing_excerpt(executor: BlockExecutor, results: list[RuleResult], radii: list[int]) -> Log:
    """Read the rows around the firings that plots show."""
    ranges = [np.array([[0, 0, 1]])]
    for result, radius in zip(results, radii, strict=True):
        rows = result.shown
        ranges.append(
            np.column_stack([result.recordings[rows], result.firings[rows, None] + [-radius, radius]])
        )
    return executor.read_excerpt(np.concatenate(ranges))
