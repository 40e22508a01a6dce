"""Cycles that a clock drives: all of them start at the same phase, at the end of a hold."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask, find_segment_indices, group_indices
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.finishing import attach_model
from recurra.methods.elastic.intervals import compute_median_length
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.outlines import spread_indices
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import fit_grid, has_fixed_period
from recurra.methods.elastic.preprocessing import Signal


def synchronize_cycles(proposal: Proposal, objective: Objective) -> Proposal:
    """Return `proposal` with each occurrence at one phase, if it has a fixed period and little detail."""
    intervals, signal = proposal.intervals, objective.signal
    if (
        (isinstance(proposal.model, Candidate) and proposal.is_whole)
        or len(proposal) < 4
        or not proposal.is_cycle
        or not has_fixed_period(intervals)
    ):
        return proposal
    run_indices = find_segment_indices(signal.runs[:, 0], intervals.mean(1))
    onset = find_onset(intervals, signal, proposal.channels)
    parts = []
    for index, rows in group_indices(run_indices):
        cycles = snap_to_grid(intervals[rows], onset, *signal.runs[index])
        parts.append(
            intervals[rows] if cycles is None else cycles[_find_active(cycles, proposal.channels, objective)]
        )
    cycles = np.concatenate(parts)
    if len(cycles) < 3:
        return proposal
    return attach_model(objective.create_proposal("cycles", cycles, proposal.channels), np.inf, objective)


def _find_active(cycles: Floats, channels: Ints, objective: Objective) -> Mask:
    """Return which `cycles` the machine ran; one in which it rests was skipped."""
    sizes = objective.sum_activity(cycles, objective.compute_group_weights(channels))
    amplitudes = objective.read_outlines(cycles, channels).amplitudes
    return (3 * sizes > np.median(sizes)) & (8 * amplitudes > np.median(amplitudes))


def find_onset(intervals: Floats, signal: Signal, channels: Ints) -> int:
    """Return the first sample at which the median cycle moves, if that is in its first quarter; or else 0."""
    starts = intervals[spread_indices(len(intervals), 32), 0].round().astype(np.int64)
    length = int(compute_median_length(intervals))
    positions = (starts[:, None] + np.arange(0, length + 1, step := 1 + length // 1000)).clip(0, len(signal))
    profile = np.median(np.diff(signal.sums[channels[:, None, None], positions]), axis=1)
    departures = np.linalg.norm(profile - profile[:, :1], axis=0)
    onset = step * int(np.argmax(departures > PARAMETERS.rest_phase_tolerance * departures.max()))
    return onset * (4 * onset < length)


def snap_to_grid(intervals: Floats, offset: float, start: int, stop: int) -> Floats | None:
    """Return the periods of a regular grid that the sorted `intervals` cover, shifted by `offset`.

    Returns None unless most of them lie on one grid. The periods lie within `[start, stop)`.
    """
    if not (grid := fit_grid(intervals[:, 0])):
        return None
    origin, period = grid
    origin += offset
    # Whatever fills a single slot between two cycles, or between one and the end of the run, is that cycle.
    occupied = ((intervals.mean(1) - origin) // period).astype(np.int64)
    slots = np.unique(occupied[:, None] + np.arange(-1, 2))
    cycles = origin + period * (slots[:, None] + np.arange(2.0))
    is_inside = (cycles[:, 0] > start - 0.02 * period - 1) & (cycles[:, 1] < stop + 0.02 * period + 1)
    is_filled = np.isin(slots, occupied) | (np.abs(cycles - [start, stop]).min(1) < 0.02 * period + 1)
    is_filled[1:-1] |= (slots[2:] - slots[:-2] == 2) & is_filled[2:] & is_filled[:-2]
    return cycles[is_inside & is_filled].clip(start, stop)
