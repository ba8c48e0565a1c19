"""The switches and hyperparameters of warm-up. They are plain numbers, so compiled code can read them."""

from typing import NamedTuple


class InitializationOptions(NamedTuple):
    """L-BFGS from an initial point that is far from the posterior."""

    enabled: bool = True
    # An iterate is kept if it raises the log density by min_gain + min_gain_per_dimension * dimension.
    min_gain: float = 50.0
    min_gain_per_dimension: float = 5.0
    max_stalled_iterations: int = 12  # consecutive iterations without such a gain
    max_iterations: int = 300


class StepSizeOptions(NamedTuple):
    """The response of step size adaptation to a divergence and to a new metric."""

    rejection_factor: float = 0.7  # multiplies 1 - target; 1 turns the response off
    max_target_acceptance: float = 0.95
    transient_fraction: float = 0.3  # of warm-up, in which divergences are attributed to the initial point
    iterations_per_reversal: float = 20.0  # a new metric limits the reversals to iteration / this


class WindowOptions(NamedTuple):
    """When the metric is fitted, and to which draws."""

    min_warmup: int = 20
    min_stage_warmup: int = 100  # a shorter warm-up has too few draws for restarts and trials
    first_fit: int = 5
    # A fit at iteration i is followed by one at growth * i + increment.
    growth: float = 1.3
    increment: int = 2
    last_fit_fraction: float = 0.8  # of warm-up, after which only the step size is tuned
    length_fraction: float = 0.6  # of the draws so far, that a fit uses
    max_length: int = 500


class MetricOptions(NamedTuple):
    """Limits on the estimation of correlations."""

    max_rank: int = 256
    max_element_count: int = 2**24
    rank_increment: int = 6  # a fit searches a subspace of at most 2 * rank + rank_increment dimensions
    budget_fraction: float = 0.3  # of the work spent on draws, that a fit may cost
    last_budget_factor: float = 4.0  # multiplies the budget of the last fit, which serves all of sampling


class DepthLimitOptions(NamedTuple):
    """The limit on the tree depth in early warm-up: initial_depth + iteration // iterations_per_level."""

    initial_depth: int = 4
    iterations_per_level: int = 20
    max_iterations: int = 120  # 0 turns the limit off


class ReparameterizationOptions(NamedTuple):
    """The fit of the partial non-centring of group effects."""

    first_fit_divisor: int = 7  # the first fit is due at iter_warmup // first_fit_divisor
    growth: float = 1.6  # the ratio of the iterations of consecutive fits
    probe_count: int = 8  # draws at which the curvature is measured
    difference_step: float = 0.01  # of that finite difference, in standard deviations
    sample_size: int = 48  # draws on which candidates are compared
    candidate_count: int = 6  # candidate precisions: the curvature times 1/16, 1/4, 1, 4, ...
    # An effect stays reparameterized if that divides its scale information by min_gain, and that information
    # times the variance of its log scale exceeds min_funnel_strength; or if that variance is larger
    # than max_log_scale_variance, where warm-up may not have reached the narrow end of the funnel.
    min_gain: float = 1.3
    min_funnel_strength: float = 0.5
    max_log_scale_variance: float = 0.1


class FieldOptions(NamedTuple):
    """The choice between the model's coordinates and those that whiten its latent fields."""

    enabled: bool = True
    min_dimension: int = 20
    # At first_iteration the metric is still improving, so whitening must divide the cost of an effective
    # draw by min_early_gain. At the end of warm-up any gain suffices, unless the chains are already whitened.
    first_iteration: int = 100
    min_early_gain: float = 4.0
    # A whitened step costs more and warm-up is repeated, so the chains must need this many times the steps
    # per effective draw of a standard normal.
    min_step_ratio: float = 2.0
    # Of any trial, to import SciPy and load the views and kernels, in the unit of `Density.cost`: nearly a
    # second. The run must cost min_step_ratio times as much. An early estimate of the run's cost may be
    # several times too high, so it must be min_early_cost_ratio times as much, or the rest of warm-up must
    # cost more than the trial.
    fixed_cost: float = 2.5e9
    min_early_cost_ratio: float = 10.0
    budget_fraction: float = 0.2  # of the run's cost, that each part of the trial may spend
    start_count: int = 8  # of the search for modes of the hyperparameters, the chains' positions included
    pilot_iterations: int = 120


class RegionOptions(NamedTuple):
    """Comparison of the regions that two chains occupy."""

    # A gap in log probability above margin + margin_per_root_dimension * sqrt(dimension) is negligible.
    margin: float = 15.0
    margin_per_root_dimension: float = 3.0
    min_barrier_depth: float = 2.0  # in log density, below both ends of the segment between two modes
    max_hessian_dimension: int = 500  # above it, only the metric estimates a region's volume


class ModeOptions(NamedTuple):
    """The search for modes, and their normal fits."""

    enabled: bool = True
    has_mirror_start: bool = True  # at the negative of the best optimum
    has_halving_starts: bool = True  # where NUTS halved a step
    wide_start_period: int = 3  # one random start in this many has a wider range
    max_start_gradients: int = 250  # an optimization that needs more has not converged
    # The screening has this fraction of warm-up's gradients. The full search has this multiple of them.
    screening_fraction: float = 0.2
    search_factor: float = 10.0
    max_screening_starts: int = 60
    max_starts: int = 4096
    starts_per_optimum: int = 20
    max_missing_share: float = 0.02  # see `ModeCatalog.estimate_missing_share`
    max_log_mass_gap: float = 9.0  # plus sqrt(dimension), below the heaviest mode; a lighter one is left
    max_modes: int = 128
    # A Laplace fit is used if min_accurate_fraction of its draws have log importance ratios within
    # max_log_ratio_error of their median. Otherwise a pilot chain makes the fit.
    validation_draws: int = 48
    min_accurate_fraction: float = 0.8
    max_log_ratio_error: float = 0.7
    pilot_iterations: int = 400
    pilot_cost_factor: float = 10.0  # limits its gradients per iteration, relative to the main chain's
    max_pilots: int = 48
    max_dense_dimension: int = 100  # up to here, a pilot chain's metric is dense


class RestartOptions(NamedTuple):
    """Restarts of chains that are stuck or in a region of negligible probability."""

    enabled: bool = True
    # Chains are compared at iter_warmup // first_divisor and iter_warmup // last_divisor.
    first_divisor: int = 6
    last_divisor: int = 2
    max_restarts: int = 3  # per chain, from new initial points


class TrajectoryLengthOptions(NamedTuple):
    """A smaller step size, where trajectories last nearly a full period."""

    enabled: bool = True
    min_dimension: int = 64  # from here on, all trajectories take about the same number of steps
    baseline_iterations: int = 20  # the last of warm-up, whose median step count is used
    # A standard normal has period 2 pi. Longer times favour means over variances and tails.
    target_integration_time: float = 3.8
    max_integration_time: float = 7.0


class ThinningOptions(NamedTuple):
    """The choice of the number of transitions per draw."""

    enabled: bool = True
    target_autocorrelation_time: float = 3.5  # leaves over 1,000 effective draws of 4,000
    max_transitions: int = 32
    max_steps_per_draw: int = 1024
    batch_count: int = 6  # per chain, in the estimate of the autocorrelation time
    # Of the transitions from one trial to the next. A need above this times max_transitions is not pursued.
    max_growth: int = 4
    # With more incomplete trees the posterior is stiff: trials use max_target_acceptance, and the need for
    # transitions is multiplied by stiff_time_factor, since short runs miss rare long stays.
    max_incomplete_fraction: float = 0.08
    stiff_time_factor: float = 1.5


class AdaptationOptions(NamedTuple):
    """Every option of warm-up, with one field for each stage or component."""

    initialization: InitializationOptions = InitializationOptions()
    step_size: StepSizeOptions = StepSizeOptions()
    windows: WindowOptions = WindowOptions()
    metric: MetricOptions = MetricOptions()
    depth_limit: DepthLimitOptions = DepthLimitOptions()
    reparameterization: ReparameterizationOptions = ReparameterizationOptions()
    fields: FieldOptions = FieldOptions()
    regions: RegionOptions = RegionOptions()
    restart: RestartOptions = RestartOptions()
    modes: ModeOptions = ModeOptions()
    trajectory_length: TrajectoryLengthOptions = TrajectoryLengthOptions()
    thinning: ThinningOptions = ThinningOptions()


DEFAULT_ADAPTATION = AdaptationOptions()
