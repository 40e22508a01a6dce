"""Expansion of seeds into candidates, in order of priority, skipping those that would repeat a candidate."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.intervals import compute_covered_lengths
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.intervals import compute_containment
from recurra.methods.elastic.null_model import NullModel
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.refinement import CandidateRefiner
from recurra.methods.elastic.reshaping import select_channels
from recurra.methods.elastic.seeds import Seeds
from recurra.methods.elastic.warping import reparameterize_maps
from recurra.runtime.executor import ExecutionContext

_BATCH_SIZE = 32


def expand_seeds(
    seeds: Seeds,
    alive: Mask,
    failure_counts: Floats,
    refiner: CandidateRefiner,
    null_model: NullModel,
    context: ExecutionContext,
) -> list[Candidate]:
    """Return the significant candidates of the `alive` seeds, and clear `alive` for seeds that yield none.

    An octave of lengths is abandoned after several consecutive failures. `failure_counts` holds them by
    octave, and half of those of the previous round still count. Workers run ahead, but their results count
    as if the seeds had been expanded one by one.
    """
    candidates: list[Candidate] = []
    scorer, signal = refiner.scorer, refiner.scorer.signal
    lengths = seeds.spans[::2, 1] - seeds.spans[::2, 0]
    octaves = np.log2(lengths).astype(int)
    for octave in np.unique(octaves) if scorer.excluded else ():
        rows = octaves == octave
        spans = seeds.spans[rows.repeat(2)]
        free = np.array([scorer.find_free(spans, channel[None]) for channel in signal.channels]).T
        alive[rows] &= (free[::2] & free[1::2] & seeds.channels[rows]).any(1)
    # Held values make each attempt cheaper than the length of the series implies, which allows more of them.
    max_failures = PARAMETERS.max_consecutive_failures + np.log2(1 + len(signal) / 50_000)
    max_failures *= np.clip(np.sqrt(signal.get_min_bin_width()) / len(signal.channels), 1, 3)
    failure_counts /= 2
    pending = alive & (failure_counts[octaves] < max_failures)
    with context.track_progress("Growing patterns", pending_count := int(pending.sum())) as advance:
        while pending_count:
            batch = np.flatnonzero(pending)[:_BATCH_SIZE].tolist()
            results = context.map(_expand_seed, batch, seeds, refiner, null_model, pending)
            for index, (candidate, significant) in zip(batch, results, strict=True):
                if not pending[index]:
                    continue
                pending[index], alive[index] = False, significant
                is_weak = seeds.priorities[index] < PARAMETERS.chance_seed_priority / 2
                failure_counts[octaves[index]] += 1 if is_weak else 0.4
                if candidate:
                    rows = np.flatnonzero(alive if significant else pending)
                    redundant, tiled = _find_redundant_seeds(seeds, rows, candidate, significant)
                    alive[tiled] = pending[tiled] = pending[redundant] = False
                if candidate and significant:
                    failure_counts[octaves[index]] *= any(
                        _is_duplicate(candidate, other) for other in candidates
                    )
                    candidates.append(candidate)
                if failure_counts[octaves[index]] >= max_failures:
                    pending &= octaves != octaves[index]
            advance(pending_count - (pending_count := int(pending.sum())))
    return candidates


def _expand_seed(
    index: int, seeds: Seeds, refiner: CandidateRefiner, null_model: NullModel, pending: Mask
) -> tuple[Candidate | None, bool]:
    """Return the candidate of seed `index`, and whether it is significant."""
    if not pending[index]:  # It never becomes pending again, so its result would be ignored.
        return None, False
    scorer, bins, gain = refiner.scorer, int(seeds.bins[index]), seeds.gains[index]
    maps = reparameterize_maps(seeds.maps[index], 0.0, 1.0, max(2, bins // 12))
    pair = scorer.build_candidate(maps, np.flatnonzero(seeds.channels[index]), bins, prune=False)
    if pair and scorer.excluded and len(pair.channels) > 1:
        pair = scorer.build_candidate(maps, select_channels(scorer, pair), bins, prune=False)
    if not pair or pair.gains[0] < min(0.15 * gain, 0.3 * gain - 3):  # Earlier candidates explain it.
        return None, False
    candidate = refiner.refine_candidate(pair)
    return candidate, null_model.is_significant_shape(candidate)


def _find_redundant_seeds(
    all_seeds: Seeds, rows: Ints, candidate: Candidate, significant: bool
) -> tuple[Ints, Ints]:
    """Return those of `rows` that would yield `candidate` again, and those that its occurrences tile."""
    intervals = candidate.intervals
    overlaps = compute_containment(all_seeds.spans.reshape(-1, 4).take(rows, 0).reshape(-1, 2), intervals)
    rows = rows[overlaps[::2] + overlaps[1::2] > 0]
    seeds = all_seeds.select_rows(rows)
    spans, lengths = seeds.spans, seeds.spans[::2, 1] - seeds.spans[::2, 0]
    coverage = np.minimum(
        *(compute_covered_lengths(spans, intervals) / (spans[:, 1] - spans[:, 0])).reshape(-1, 2).T
    )
    # A seed with a far higher gain per sample than the candidate may be a different pattern.
    redundant = (
        seeds.gains < np.where(coverage > 0.6, 2, coverage) * candidate.gain * lengths / candidate.length
    )
    redundant &= coverage > (0.1 if candidate.gain > 3 * PARAMETERS.exact_gain else 0.6)
    if significant and len(candidate) > 2:
        inside = compute_containment(spans, intervals) > 0.5
        is_weak = seeds.priorities < max(PARAMETERS.chance_seed_priority, 0.05 * candidate.gain)
        redundant |= (inside[::2] | inside[1::2]) & is_weak
    tiled = significant & (coverage > 0.9) & (lengths > 2.5 * candidate.length)
    tiled &= lengths < seeds.bins * candidate.length / 2
    same_channels = 2 * seeds.channels[:, candidate.channels].sum(1) > seeds.channels.sum(1)
    return rows[redundant & same_channels & (lengths > candidate.resolution)], rows[tiled & same_channels]


def _is_duplicate(candidate: Candidate, other: Candidate) -> bool:
    return candidate.score < 1.5 * other.score and other.compute_contained_fraction(candidate) > 0.7
