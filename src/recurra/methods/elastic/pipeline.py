"""The stages of discovery, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.clock import synchronize_cycles
from recurra.methods.elastic.cycles import propose_wholes
from recurra.methods.elastic.details import encode_model
from recurra.methods.elastic.events import propose_cycles, propose_events, propose_transitions
from recurra.methods.elastic.finishing import finish_proposal, trim_rest, verify_shape
from recurra.methods.elastic.intervals import compute_containment, trim_maps
from recurra.methods.elastic.loose.search import propose_loose
from recurra.methods.elastic.merging import (
    is_boundary_residual,
    is_coincident,
    is_part_of,
    propose_merges,
    propose_supersets,
)
from recurra.methods.elastic.null_model import NullModel, compute_gain_ratio
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outline_search import OutlineModel, SearchSpace
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.phases import find_phases
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.selection import select_fragments, select_proposals
from recurra.methods.elastic.shape_search import search_shapes
from recurra.methods.elastic.splitting import is_mixed, propose_subtypes, split_pattern
from recurra.methods.elastic.weak_shapes import propose_weak_shapes
from recurra.runtime.executor import ExecutionContext

_MAX_LEVELS = 3
"""Of wholes that are built from selected patterns."""

type _Selection = list[tuple[Proposal, float]]
"""Patterns with the nats that each saves, best first."""


class SelectedPattern(NamedTuple):
    maps: Floats
    score: float
    channels: tuple[int, ...]
    details: dict[str, Any]


@dataclass(frozen=True)
class _Selector:
    """Selects from proposals, and finishes those that it picks."""

    null_model: NullModel
    context: ExecutionContext

    def select(self, proposals: Sequence[Proposal], objective: Objective) -> _Selection:
        def finish_proposals(unfinished: list[Proposal]) -> list[list[Proposal]]:
            return list(self.context.map(finish_proposal, unfinished, objective, self.null_model))

        return select_proposals(proposals, objective, finish_proposals)


def find_patterns(
    signal: Signal,
    normalize: bool,
    length_range: tuple[float, float],
    length_limits: tuple[float, float],
    context: ExecutionContext,
    with_fragments: bool = False,
) -> list[SelectedPattern]:
    """Return the patterns of `signal`, best first.

    Shapes are sought within `length_range`, in samples. Every occurrence keeps to `length_limits`.
    `with_fragments` appends the shapes that save most under the detail code, which overlap the patterns.
    """
    space = SearchSpace(signal, normalize)
    selector = _Selector(NullModel(space), context)
    objective = Objective(space)
    candidates = search_shapes(space.scorer, selector.null_model, length_range, context)
    selector.null_model.has_decisive_pattern = any(
        compute_gain_ratio(each) > PARAMETERS.max_inflation / 2 for each in candidates
    )
    candidates = [trim_rest(candidate, objective) for candidate in candidates]
    shapes = [objective.create_proposal("shape", each.maps, each.channels, each) for each in candidates]
    objective = Objective(space, select_fragments(shapes, objective), length_range[0])
    proposals = [objective.inherit_fragments(shape) for shape in shapes]
    event_range = max(length_limits[0], length_range[0] * PARAMETERS.min_event_length / 16), length_range[1]
    for activity, segmentations, transitions in zip(
        space.activities, space.segmentations, space.transitions, strict=True
    ):
        proposals += propose_events(objective, activity, segmentations, event_range)
        proposals += propose_transitions(objective, activity, transitions, event_range)
        proposals += propose_cycles(objective, activity, proposals, event_range)
    selected = _select_wholes(proposals, objective, selector, event_range[0])
    selected = _split_types(selected, proposals[: len(shapes)], objective, selector)
    selected = [(synchronize_cycles(proposal, Objective(space)), saving) for proposal, saving in selected]
    selected = _add_subtypes(selected, shapes, Objective(space), selector, length_range)
    if not selected:
        selected = selector.select(
            propose_weak_shapes(objective, selector.null_model, length_range), objective
        )
    selected.sort(key=lambda entry: -entry[1])
    if with_fragments:
        selected += [(fragment, float(fragment.detail_gains.sum())) for fragment in objective.fragments]
    patterns = [
        _describe_proposal(proposal, saving, space, candidates, length_limits)
        for proposal, saving in selected
    ]
    return [pattern for pattern in patterns if len(pattern.maps) > 1]


def _select_wholes(
    proposals: list[Proposal], objective: Objective, selector: _Selector, min_length: float
) -> _Selection:
    """Select from `proposals`, then again with the wholes and the merges of the selected patterns."""
    selected, space = selector.select(proposals, objective), objective.space
    for _ in range(_MAX_LEVELS if selected else 0):
        parts = [proposal for proposal, _ in selected]
        objective = replace(objective, parts=parts)
        wholes = [each for each in map(objective.inherit_parts, proposals) if each.is_composite]
        wholes += propose_merges(parts, objective) + propose_supersets(parts, proposals, objective)
        for activity, segmentations in zip(space.activities, space.segmentations, strict=True):
            wholes += propose_wholes(objective, activity, segmentations, min_length)
        selected = selector.select(parts + wholes, objective) if wholes else selected
        if sorted(len(proposal) for proposal, _ in selected) == sorted(map(len, parts)):
            break
    patterns = [proposal for proposal, _ in selected]
    return [
        (proposal, saving)
        for rank, (proposal, saving) in enumerate(selected)
        if saving > PARAMETERS.min_score
        and not is_boundary_residual(proposal, patterns)
        and not is_coincident(proposal, patterns[:rank], len(space.signal))
    ]


def _split_types(
    selected: _Selection, shapes: list[Proposal], objective: Objective, selector: _Selector
) -> _Selection:
    """Split the patterns that mix several types, and let `shapes` compete with each type."""
    groups = [split_pattern(proposal, shapes, objective) for proposal, _ in selected]
    types = [each for group in groups if len(group) > 1 for each in group]
    if all(group == [proposal] for group, (proposal, _) in zip(groups, selected, strict=True)):
        return selected
    rivals = [
        shape
        for shape in shapes
        if any(
            abs(len(shape) - len(each)) <= 1
            and np.mean(compute_containment(each.intervals, shape.intervals) > 0.5)
            > PARAMETERS.min_phase_fraction
            for each in types
        )
    ]
    return selector.select([each for group in groups for each in group] + rivals, objective)


def _add_subtypes(
    selected: _Selection,
    shapes: list[Proposal],
    objective: Objective,
    selector: _Selector,
    length_range: tuple[float, float],
) -> _Selection:
    """Return `selected` with the `shapes` that distinguish types within its patterns, and loose groups."""
    # Long rests make any two events look alike, which neither test allows for.
    fractions = [
        objective.compute_active_fraction(objective.signal.runs, each.channels)
        for each in objective.space.activities
    ]
    if max(fractions) < PARAMETERS.min_loose_activity:
        return selected

    def verify_shapes(unfinished: list[Proposal]) -> list[list[Proposal]]:
        return [
            [replace(each, is_finished=True)] * verify_shape(each, objective, selector.null_model)
            for each in unfinished
        ]

    patterns = [proposal for proposal, _ in selected]
    mixed = [each for each in patterns if is_mixed(each, objective)]
    subtypes = select_proposals(
        propose_subtypes(shapes, mixed, patterns, objective), objective, verify_shapes
    )
    # A shape in few of the channels may be the part of a loose pattern that happens to agree best.
    partial = [
        each
        for each in patterns
        if each.source == "shape" and 2 * len(each.channels) < len(objective.signal.channels)
    ]
    uniform = [
        each for each in patterns if each not in partial and (each not in mixed or each.source == "shape")
    ]
    loose = selector.select(
        propose_loose(objective, selector.null_model, uniform, length_range, selector.context, bool(partial)),
        objective,
    )
    superseded = [each for each in partial if any(is_part_of(each, other) for other, _ in loose)]
    selected = [entry for entry in selected if entry[0] not in superseded]
    return selected + [entry for entry in subtypes if entry[1] > PARAMETERS.min_score] + loose


def _describe_proposal(
    proposal: Proposal,
    saving: float,
    space: SearchSpace,
    shapes: list[Candidate],
    length_limits: tuple[float, float],
) -> SelectedPattern:
    maps, model = proposal.maps, proposal.model
    assert model is not None, "a finished proposal has a model"
    if isinstance(model, OutlineModel):
        maps = space.fit_time_maps(model, proposal.intervals)
    maps, _ = trim_maps(space.signal.runs, maps, *length_limits)
    fragments = [shape.intervals for shape in sorted(shapes, key=lambda shape: -shape.score)]
    details = encode_model(model, space.signal) | {
        "loose": proposal.source == "loose",
        "source": proposal.source,
    }
    details["phases"] = find_phases(maps, fragments) if len(maps) else []
    return SelectedPattern(maps, saving, tuple(proposal.channels.tolist()), details)
