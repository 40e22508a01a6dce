"""The source of detailed shapes: seeds are expanded in rounds, each on what earlier rounds leave."""

from dataclasses import replace

import numpy as np

from recurra.methods.elastic.candidates import Candidate, ShapeScorer
from recurra.methods.elastic.expansion import expand_seeds
from recurra.methods.elastic.null_model import NullModel
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.pyramid import BINS
from recurra.methods.elastic.refinement import CandidateRefiner
from recurra.methods.elastic.reshaping import select_channels
from recurra.methods.elastic.seeds import find_seeds
from recurra.runtime.executor import ExecutionContext


def search_shapes(
    scorer: ShapeScorer, null_model: NullModel, length_range: tuple[float, float], context: ExecutionContext
) -> list[Candidate]:
    """Return all significant candidates. They may overlap; the selection decides between them.

    The best candidate is excluded from the signal, and those that it overlaps are refined again without it.
    """
    min_length, max_length = length_range
    # The closest pairs are often parts of a pattern, and so shorter than `min_length`.
    min_seed_length = max(0.6 * min_length, min(min_length, BINS * scorer.signal.get_min_bin_width()))
    if not (seeds := find_seeds(scorer.pyramid, min_seed_length, max_length, context)):
        return []
    refiner = CandidateRefiner(scorer, min_length, max_length)
    candidates: list[Candidate] = []
    excluded: list[Candidate] = []
    alive, failure_counts = np.ones(len(seeds), bool), np.zeros(len(scorer.signal).bit_length() + 1)
    for _ in range(PARAMETERS.max_rounds):
        round_start = len(excluded)
        # Each candidate, with the length of `excluded` when it was last scored.
        pool = dict.fromkeys(
            expand_seeds(seeds, alive, failure_counts, refiner, null_model, context), round_start
        )
        while pool:
            best = max(pool, key=lambda candidate: candidate.score)
            if any(other.compute_contained_fraction(best, 0.05) for other in excluded[pool.pop(best) :]):
                if remainder := _refine_remainder(best, refiner, null_model):
                    pool[remainder] = len(excluded)
            else:
                best = refiner.scorer.add_occurrences(best, with_restarts=True)
                excluded.append(best)
                refiner = _exclude_candidate(best, refiner)
            candidates.append(best)
        scores = [candidate.score for candidate in excluded]
        if sum(scores[round_start:]) <= 0.01 * sum(scores):
            break
    refiner.scorer.signal.explained[:] = 0
    rescored = (
        scorer.build_candidate(each.maps, each.channels, each.bins, prune=False) for each in candidates
    )
    return [candidate for candidate in rescored if candidate]


def _refine_remainder(
    candidate: Candidate, refiner: CandidateRefiner, null_model: NullModel
) -> Candidate | None:
    """Return what remains of `candidate` outside the excluded intervals, if that is significant."""
    scorer = refiner.scorer
    maps = candidate.maps[scorer.find_free(candidate.maps, candidate.channels)]
    remainder = scorer.build_candidate(maps, candidate.channels, candidate.bins, prune=False)
    if remainder and len(remainder.channels) > 1:
        channels = select_channels(scorer, remainder)
        remainder = scorer.build_candidate(remainder.maps, channels, remainder.bins, prune=False) or remainder
    if not remainder or remainder.score < PARAMETERS.min_candidate_score:
        return None
    remainder = refiner.refine_candidate(remainder)
    return remainder if null_model.is_significant_shape(remainder) else None


def _exclude_candidate(candidate: Candidate, refiner: CandidateRefiner) -> CandidateRefiner:
    """Subtract `candidate`'s gains from later ones, and return a refiner that excludes its occurrences."""
    # A weak candidate may be a common fragment, so it leaves part of its gain to shapes that contain it.
    weight = min(1, max(candidate.gain, 0) / PARAMETERS.strong_gain) / len(candidate.channels)
    explained = refiner.scorer.signal.explained
    for (start, stop), gain in zip(
        candidate.maps[:, [0, -1]].tolist(), candidate.gains.tolist(), strict=True
    ):
        density = weight * max(gain - candidate.cost, 0) / (stop - start)
        explained[candidate.channels, max(0, int(start)) : int(stop)] += density
    return replace(refiner, scorer=refiner.scorer.exclude_candidate(candidate))
