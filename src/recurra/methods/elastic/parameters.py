"""The tuned values of the default method."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ElasticParameters:
    """Each value with its meaning, its unit and, as the last word, its origin.

    - Chosen: set by reasoning, and not fitted to data.
    - Shapes: fitted to generated walks, heartbeats, gait and gestures.
    - Machines: fitted to generated events and recordings of machines.
    - Noise: calibrated on series in which nothing recurs.

    Kernels are compiled with these values, so change them here and not at run time.
    """

    # Preprocessing
    idle_fraction: float = 0.005
    """Fraction of a channel's peak motion, on the same time scale, below which it is idle. Shapes."""
    min_set_point_fraction: float = 0.3
    """Fraction of held values that equal one level, above which dwell times are no polling interval.
    Chosen.
    """

    # Scale pyramid and alignment of shapes
    levels_per_octave: int = 5
    """Levels for each doubling of the length. Chosen."""
    search_radius_levels: int = 3
    """Levels on each side of a template's own that are scanned. Chosen."""
    min_scan_correlation: float = 0.45
    """Correlation below which a scanned window is not aligned. Shapes."""
    whitening: float = 0.6
    """Coefficient of the previous bin that is subtracted before shapes are correlated. Shapes."""
    warp_deviation: float = 0.15
    """Standard deviation of a segment's length, as a fraction of the mean of its map. Shapes."""
    max_warp_ratio: float = 2.5
    """Largest ratio of a segment's length to that mean. Chosen."""
    path_step_penalty: float = 0.15
    """Cost of a step off the diagonal when a map is initialized, in variances. Shapes."""
    min_alignment_correlation: float = 0.5
    """Correlation below which an alignment is abandoned. Shapes."""
    min_bins: int = 12
    """Fewest bins of a template. Chosen."""
    max_bins: int = 256
    """Most bins of a template. Chosen."""

    # Detail code
    relative_precision: float = 0.01
    """Smallest residual, as a fraction of the occurrence's standard deviation. Shapes."""
    jump_leakage: float = 0.15
    """Fraction of a jump that interpolation leaks into adjacent bins. Shapes."""
    local_model_cost: float = 15.0
    """Nats for an AR model of one occurrence, in place of the series' own. Noise."""
    penalty_per_bin: float = 0.04
    """Nats for each bin, for what an AR(3) model fails to predict. Noise."""
    stretch_cost: float = 1.5
    """Nats for the stretch of an occurrence. Chosen."""
    amplitude_spread: float = 0.5
    """Default standard deviation of the logarithm of an amplitude. Shapes."""
    length_spread: float = 0.2
    """Default standard deviation of the logarithm of a length. Shapes."""
    level_tolerance: float = 0.3
    """Fraction of the amplitude by which level and amplitude may differ without `normalize`. Chosen."""

    # Shape search
    landmark_scale: float = 1.5
    """Standard deviation of the smoothing under which extrema of curvature center seeds, in bins. Shapes."""
    min_seed_count: int = 60
    """Seeds tried for each octave and channel, however short the series. Shapes."""
    chance_seed_priority: float = 10.0
    """Nats below which a seed may be a chance match. Shapes."""
    max_consecutive_failures: int = 3
    """Failures after which an octave of seeds, or a source of proposals, is abandoned. Shapes."""
    max_rounds: int = 4
    """Passes over the seeds. Chosen."""
    core_size: int = 10
    """Occurrences on which a shape's resolution and boundaries are optimized. Chosen."""
    max_overlap: float = 0.15
    """Fraction of their length that occurrences may share before they are trimmed. Chosen."""
    min_gain_ratio: float = 0.4
    """Smallest gain of an occurrence, as a fraction of the median. Shapes."""
    min_candidate_score: float = -12.0
    """Nats below which a candidate is not refined. Shapes."""
    strong_gain: float = 50.0
    """Nats for each occurrence above which a shape is no common fragment. Shapes."""
    exact_gain: float = 100.0
    """Nats for each occurrence above which a shape explains all events inside it. Shapes."""
    min_period_correlation: float = 0.3
    """Autocorrelation above which one period of a template is tried. Shapes."""
    near_match_error_ratio: float = 4.5
    """Largest error (1 - correlation) of a near match, over that of the median occurrence. Shapes."""
    min_near_match_correlation: float = 0.8
    """Smallest correlation of a near match. Shapes."""

    # Loose patterns
    loose_table_bins: tuple[int, int] = (100, 1600)
    """Range of the number of bins in a contrast table. Noise."""
    loose_pattern_bins: tuple[int, int] = (10, 50)
    """Range of the length of a loose pattern, in bins. Shapes."""
    loose_step_penalty: float = 0.2
    """Cost of a step off the diagonal, in log distance ratios. Shapes."""
    loose_roughness: tuple[float, float] = (0.41, 0.6)
    """Target and maximum of a step between bins, as fractions of that between unrelated bins. Shapes."""
    loose_slope_weight: float = 1.2
    """Weight of a bin's slope, relative to its level. Shapes."""
    loose_exponent: float = 0.7
    """Power to which levels and slopes are raised, which damps spikes. Shapes."""
    loose_distance_floor: float = 0.3
    """Standard deviations added to each distance, so that an exact match does not dominate. Shapes."""
    min_loose_contrast: float = 0.5
    """Smallest total contrast of a member, in log distance ratios. Shapes."""
    loose_tolerances: tuple[float, float] = (0.03, 0.16)
    """Negative contrast for each bin that a member, and an extension of the boundaries, may have. Shapes."""
    min_loose_scores: tuple[float, float] = (4.0, 15.0)
    """Smallest score of a group in standard deviations: in a series full of groups, and in any other.
    Shapes.
    """
    min_loose_statistic: float = 32.0
    """Smallest weighted score of the best long groups, in standard deviations. Noise."""
    loose_null_ratio: float = 1.7
    """Smallest ratio of that statistic to the mean of the surrogates. Noise."""
    min_loose_activity: float = 0.25
    """Mean activity of a series, from 0 to 1, below which loose patterns are not sought. Machines."""

    # Rest and events
    min_dynamic_range: float = 25.0
    """Ratio of range to noise at which the bins of the activity stop widening. Chosen."""
    rest_noise_factor: float = 3.0
    """Standard deviations of the noise within which a signal is at rest. Chosen."""
    rest_tolerance: float = 0.03
    """Fraction of the peak within which a signal is at rest. Chosen."""
    rest_weight: float = 0.001
    """Weight of a sample at rest; an active one weighs 1. Chosen."""
    min_channel_dependence: float = 0.25
    """Correlation of their motions above which two channels form a group. Chosen."""
    min_event_length: int = 8
    """Fewest samples of an event. Chosen."""
    segmentation_count: int = 3
    """Segmentations of each source that are clustered. Chosen."""
    anchor_count: int = 10
    """Proposals around which cycles are cut. Chosen."""
    max_period_ratio: float = 2.0
    """Largest ratio of a period to the local median, and of a fixed period to its active part. Chosen."""
    period_tolerance: float = 0.06
    """Fraction by which a fixed period may vary. Chosen."""
    rest_phase_tolerance: float = 0.15
    """Fraction of the range within which a phase of a cycle is near rest. Chosen."""
    min_split_correlation: float = 0.6
    """Autocorrelation above which a proposal is split into its periods. Machines."""
    trim_level: float = 0.25
    """Fraction of its peak activity below which the end of a shape is at rest. Chosen."""
    max_trim_loss: float = 0.25
    """Fraction of its gain that a shape may lose with those ends. Shapes."""

    # Outlines
    outline_bins: int = 48
    """Bins of an outline. Chosen."""
    outline_margin_bins: int = 3
    """Of those, the bins on each side of the interval. Chosen."""
    hold_weight: float = 0.3
    """Weight of a bin without motion in an outline's level and amplitude, relative to the mean. Chosen."""
    outline_band_bins: int = 18
    """Radius of the DTW band, in bins. Chosen."""
    warp_step_penalty: float = 0.03
    """Cost of a DTW step off the diagonal, in variances. Chosen."""
    amplitude_weight: float = 0.1
    """Largest distance that a difference in amplitude adds, in variances. Chosen."""
    duration_weight: float = 0.015
    """Largest distance that a difference in duration adds, in variances. Machines."""
    max_duration_ratio: float = 8.0
    """Largest ratio of an event's length to an exemplar's. Chosen."""
    distortion_floor: float = 0.02
    """Distance below which clustering tells no outlines apart, in variances. Machines."""
    outline_degrees_of_freedom: float = 6.0
    """Independent values that an outline counts as in clustering. Chosen."""
    max_outline_distance: float = 0.4
    """Largest mean distance between two clusters that are merged, in variances. Chosen."""
    max_separation: float = 2.5
    """Largest ratio of that distance to the one within either cluster. Chosen."""
    max_regime_distance: float = 0.7
    """The same for clusters that follow each other in time, and do not alternate. Machines."""
    min_type_separation: float = 1.2
    """Evidence above which a pattern is split into two types; see `compute_separation`. Machines."""
    max_exemplars: int = 6
    """Occurrences that represent a pattern. Chosen."""
    radius_factor: float = 2.0
    """Radius of a pattern, over the upper quartile of its occurrences' distances. Machines."""

    # Objective
    objective_floor: float = 0.1
    """Distance below which an outline saves no more, in variances. Machines."""
    boundary_penalty: float = 0.4
    """Fraction of its outline gain that an occurrence loses if it is cut in full activity. Chosen."""
    rest_exponent: float = 0.3
    """Power of its active fraction by which that gain is multiplied. Chosen."""
    max_part_ratio: float = 1.5
    """Largest activity of a fragment, over that of an event that inherits its gain. Chosen."""
    min_phase_fraction: float = 0.78
    """Fraction of a fragment that a shape must contain to inherit its gain. Shapes."""
    concentration_exponent: float = 0.1
    """Excess over 1 of the power to which each pattern's saving is raised. Machines."""
    whole_premium: float = 0.35
    """Fraction that a frequent whole adds to the gains of its parts. Machines."""
    min_part_coverage: float = 0.4
    """Fraction of the activity of a whole that its parts must cover. Chosen."""
    max_stroke_ratio: float = 1.8
    """Ratio of lengths below which a few patterns that follow each other remain separate. Machines."""
    min_free_fraction: float = 0.5
    """Fraction of a proposal's occurrences that other patterns must leave free. Chosen."""
    min_nesting_ratio: float = 4.0
    """Ratio of lengths from which an occurrence may lie inside one of another pattern. Chosen."""
    max_swap_ratio: float = 3.0
    """Ratio of savings beyond which a proposal is not tried in place of a selected one. Chosen."""
    max_event_boundary_activity: float = 0.4
    """Relative activity beside its occurrences below which a pattern lies between rests. Chosen."""

    # Null model
    surrogate_bandwidth: float = 0.05
    """Radius over which the spectrum is smoothed, as a fraction of the frequency. Chosen."""
    surrogate_iterations: int = 5
    """Iterations of the IAAFT. Chosen."""
    min_score: float = 20.0
    """Smallest score of a shape, in nats. Noise."""
    min_score_per_occurrence: float = 2.0
    """Smallest score for each of its occurrences, in nats. Noise."""
    max_inflation: float = 12.0
    """Ratio of gain to cost that no noise reaches, above which a shape needs no surrogate. Noise."""
    min_transition_count: int = 50
    """Fewest transitions that one surrogate can tell from chance. Noise."""
    chance_gain_deficit: float = 3.0
    """Nats by which chance matches fall below their position cost under a correct code. Noise."""
    min_detail_fraction: float = 0.25
    """Fraction of its steps' energy at high frequencies below which a shape is smooth. Noise."""
    null_bias: float = 0.2
    """Log distance ratio to the surrogate that the search itself achieves in noise. Noise."""
    null_distance_floor: float = 0.01
    """Distance added to both sides of that ratio, in variances. Chosen."""
    level_spread_floor: float = 0.2
    """Further distance added if the occurrences share no level, in variances. Noise."""
    selection_strictness: float = 3.0
    """Factor on the evidence that a smooth shape needs; its square for a transition. Noise."""
    max_height_spread: float = 0.2
    """Standard deviation of the log heights of events below which they share a set point. Noise."""
    min_null_evidence: float = 2.0
    """Smallest sum of log distance ratios, net of the bias. Noise."""

    # Matching
    match_sensitivity: int = 128
    """Factor by which a known shape may be fainter than discovery considers. Chosen."""
    match_gain_margin: float = 5.0
    """Nats by which an isolated match must exceed its position cost. Noise."""
    max_match_gain_bias: float = 6.0
    """Upper bound of the estimated bias of gains, in nats. Noise."""
    min_marginal_correlation: float = 0.75
    """Correlation that a match needs if its gain is not decisive. Noise."""
    min_match_correlation: float = 0.95
    """Correlation above which a match needs no gain. Shapes."""
    max_null_error_ratio: float = 0.3
    """Largest error (1 - correlation) of such a match, over that of the null templates. Noise."""
    max_copy_distance: float = 0.1
    """Largest RMS difference between a near-exact copy and the shape, over its amplitude. Chosen."""
    min_event_amplitude_ratio: float = 0.5
    """Smallest amplitude of an event, over that of the shape or the series' RMS amplitude. Chosen."""
    min_kurtosis_score: float = 5.0
    """The z-score at which matching rejects a linear Gaussian process. Noise."""
    min_sign_dependence_score: float = 3.5
    """The z-score at which matching rejects a random walk. Noise."""


PARAMETERS = ElasticParameters()
