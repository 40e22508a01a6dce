"""Hill climbing on the score of a shape candidate."""

from dataclasses import dataclass, replace

from recurra.methods.elastic.candidates import Candidate, ShapeScorer
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import extract_period, find_periods, is_running_cycle
from recurra.methods.elastic.reshaping import reshape_candidate

_MAX_ITERATIONS = 5


@dataclass(frozen=True)
class CandidateRefiner:
    """Improves candidates within a range of lengths."""

    scorer: ShapeScorer
    min_length: float
    max_length: float

    def refine_candidate(self, candidate: Candidate) -> Candidate:
        """Alternate between adding occurrences and reshaping, until the score converges."""
        candidate = self.scorer.add_occurrences(candidate)
        for iteration in range(_MAX_ITERATIONS):
            if iteration and candidate.score < PARAMETERS.min_candidate_score:
                break
            if period := self._reduce_to_period(candidate):
                return period
            if not (reshaped := reshape_candidate(self.scorer, candidate, self.min_length, self.max_length)):
                break
            previous_score = candidate.score
            candidate = max(candidate, self.scorer.add_occurrences(reshaped), key=self._rank_candidate)
            if candidate.score < previous_score + max(3.0, 0.08 * abs(previous_score)):
                break
        return candidate

    def _rank_candidate(self, candidate: Candidate) -> tuple[bool, float]:
        return 0.9 * self.min_length <= candidate.length <= 1.1 * self.max_length, candidate.score

    def _reduce_to_period(self, candidate: Candidate) -> Candidate | None:
        """Return one period of a running cycle that the template spans, if it scores nearly as well."""
        for fraction in find_periods(candidate.template):
            if candidate.length * fraction < 0.9 * self.min_length:
                continue
            period = extract_period(self.scorer, candidate, fraction)
            if period and is_running_cycle(candidate, period, fraction):
                refiner = replace(self, max_length=max(self.min_length, 1.1 * period.length))
                period = refiner.refine_candidate(period)
                if period.score > 0.6 * candidate.score and is_running_cycle(candidate, period, fraction):
                    return period
        return None
