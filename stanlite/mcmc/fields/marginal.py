"""The Laplace approximation of the hyperparameters' marginal density, which integrates the field out."""

from typing import NamedTuple

import numpy as np

from stanlite.density.fields import FieldView
from stanlite.density.interface import evaluate_density
from stanlite.errors import DomainError
from stanlite.mcmc.fields.bounds import create_bounds
from stanlite.mcmc.fields.budget import CALL_COST, Budget
from stanlite.mcmc.fields.evaluator import WhitenedEvaluator
from stanlite.mcmc.fields.hyperparameters import create_shift_map
from stanlite.mcmc.fields.moving import MovingMap
from stanlite.mcmc.fields.polynomial import create_polynomial
from stanlite.mcmc.fields.structure import FieldStructure
from stanlite.mcmc.fields.whitening import whiten_deviation
from stanlite.mcmc.fields.workspace import MARGINAL_GRADIENT, TRANSFORM, VALUE

MIN_PROBE_STEP, DEFAULT_PROBE_STEP, MAX_PROBE_STEP = (
    2.0**-12,
    2.0**-9,
    2.0**-6,
)  # in conditional standard deviations
STEP_RATIO = 8.0  # between the steps that are compared
STEP_TOLERANCE = 0.05  # on the squared whitened change of a draw
STEP_TEST_COUNT = 3  # of those draws
NOISE_SEED = 0  # of the draws that measure errors
INITIAL_STEP = 2.0**-14  # relative to the magnitude of a coordinate
MAX_STEP_RATIO = 8.0  # steps are kept until one is wrong by this factor, since a change perturbs the marginal
MAX_NEWTON_ITERATIONS, MAX_DISTANT_ITERATIONS = 60, 300
MAX_LINE_SEARCH_STEPS = 25
NEWTON_TOLERANCE = 1e-6  # on the squared length of a Newton step, in the metric Q
STALLED_TOLERANCE = 1e-2  # the same, once rounding errors prevent progress
MIN_DAMPING, MAX_DAMPING = 1e-3, 1e4  # relative to the diagonal of Q
CONSTRAINT_DAMPING = 1e-10  # Q may be singular in a direction that the constraints remove


class ConditionalFit(NamedTuple):
    """The normal approximation of the field at one value of the hyperparameters."""

    point: np.ndarray  # of the view, with the field at its conditional mode
    log_marginal: float  # up to a constant
    precision: np.ndarray
    factor: np.ndarray
    corrections: np.ndarray  # see `FieldWorkspace`


def round_steps(steps: np.ndarray) -> np.ndarray:
    """Return the nearest powers of two, whose addition to a coordinate is usually exact."""
    return np.asarray(np.exp2(np.round(np.log2(steps))))


class LaplaceMarginal:
    """Conditions the field on hyperparameters. Only one thread at a time may use it."""

    def __init__(self, view: FieldView, structure: FieldStructure, budget: Budget) -> None:
        self.view, self.structure, self.budget = view, structure, budget
        self.steps, entry_count = np.ones(len(structure.latent)), structure.analysis.entry_count
        fallback = (np.arange(entry_count) < len(self.steps)).astype(float)
        self._transform = MovingMap(
            create_shift_map(structure.hyperparameters),
            structure.field,
            create_bounds(np.zeros(0), np.zeros(0)),
            create_polynomial(np.zeros(structure.dimension), {}),
            structure.create_probes(self.steps),
            np.zeros(entry_count),
            fallback,
        )
        self._evaluator = WhitenedEvaluator(view.density, self._transform)
        self._view_evaluator = view.density.create_evaluator()
        self.ridge = np.zeros(len(self.steps))  # added to the diagonal of Q
        self._relative_step = DEFAULT_PROBE_STEP
        # The conditional mode with the highest marginal so far, or else the latest Newton iterate.
        self.best_point: np.ndarray | None = None
        self.best_value = -np.inf
        self._costs = {flag: structure.estimate_moving_cost(flag) + CALL_COST for flag in (False, True)}

    def evaluate_view(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the view's log density, or -inf where it has none, and its gradient."""
        self.budget.spend_cost(self.structure.gradient_cost + CALL_COST)
        try:
            value, gradient = evaluate_density(self._view_evaluator, point)
        except DomainError:
            return -np.inf, np.zeros(len(point))
        return (value if np.isfinite(value) else -np.inf), gradient

    def find_initial_mode(self, point: np.ndarray) -> ConditionalFit | None:
        """Choose the probes' steps, and condition on the hyperparameters of the view's `point`."""
        magnitudes = np.abs(point[self.structure.field.indices])
        self.set_steps(INITIAL_STEP * np.maximum(magnitudes, np.median(magnitudes) or 1.0))
        return self._find_mode(point, is_distant=True)

    def set_steps(self, steps: np.ndarray) -> None:
        self.steps = round_steps(steps)
        probes, new = self._transform.probes, self.structure.create_probes(self.steps)
        probes.shifts[:], probes.inverse_steps[:], probes.weights[:] = (
            new.shifts,
            new.inverse_steps,
            new.weights,
        )

    def adapt_steps(self, precision: np.ndarray) -> bool:
        """Scale the steps to `precision` if any is far off, and return whether they changed."""
        diagonal = np.abs(precision[: len(self.steps)])
        steps = np.where(diagonal > 0, self._relative_step / np.sqrt(diagonal), self.steps)
        if not np.abs(np.log(steps / self.steps)).max() > np.log(MAX_STEP_RATIO):
            return False
        self.set_steps(steps)
        if len(self.structure.field.constraints):
            self.ridge = CONSTRAINT_DAMPING * diagonal
        return True

    def choose_relative_step(self, conditional: ConditionalFit, longest: float) -> float:
        """Return the longest probe step, in conditional standard deviations, that gives an accurate factor.

        A longer step has less rounding error. Its truncation error is 0 for a Gaussian field, and is
        amplified where Q is ill-conditioned.
        """
        original, deviations = self.steps, conditional.precision[: len(self.steps)] ** -0.5
        noise = np.random.default_rng(NOISE_SEED).standard_normal((STEP_TEST_COUNT, len(original)))

        def draw_fields(relative_step: float) -> np.ndarray:
            self.set_steps(relative_step * deviations)
            rows = np.array([self.transform_noise(conditional, row) for row in noise])
            return rows if self._evaluator.work.expansion[1] else rows * np.nan

        errors, step, coarse = {}, longest, draw_fields(longest)
        while step >= MIN_PROBE_STEP:
            fine = draw_fields(step / STEP_RATIO)
            error = np.mean([self.measure_distance(conditional, row) for row in fine - coarse])
            errors[step] = error if error >= 0 else np.inf
            if error < STEP_TOLERANCE:
                break
            step, coarse = step / STEP_RATIO, fine
        self.set_steps(original)
        return min(errors, key=errors.__getitem__)

    def refine_steps(self, conditional: ConditionalFit) -> ConditionalFit:
        """Return `conditional` with the most accurate steps, so that its error depends on no start."""
        step, original = self.choose_relative_step(conditional, MAX_PROBE_STEP), self.steps
        self.set_steps(step * conditional.precision[: len(self.steps)] ** -0.5)
        if np.array_equal(self.steps, original):
            return conditional
        if (refined := self._find_mode(conditional.point)) is None:
            self.set_steps(original)
            return conditional
        self._relative_step = step
        return refined

    def condition_field(self, hyperparameters: np.ndarray, start: ConditionalFit) -> ConditionalFit | None:
        """Return the approximation at `hyperparameters`, or None if Newton's method from `start` fails."""
        point = start.point.copy()
        point[self.structure.hyperparameters] = hyperparameters
        return self._find_mode(point)

    def compute_gradient(self, conditional: ConditionalFit) -> np.ndarray:
        """Return the gradient of the log marginal density in the hyperparameters."""
        value, gradient = self._evaluate_map(conditional.point, MARGINAL_GRADIENT)
        count = len(self.structure.hyperparameters)
        return gradient[:count] if value > -np.inf else np.full(count, np.nan)

    def transform_noise(self, conditional: ConditionalFit, noise: np.ndarray) -> np.ndarray:
        """Return the view's point that the standard normal `noise` selects from `conditional`."""
        self._evaluate_map(conditional.point, TRANSFORM, noise)
        return np.array(self._evaluator.work.point)

    def draw_field(
        self, conditional: ConditionalFit, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, float]:
        """Return a draw y, its log density under `conditional` up to a constant, and the view's."""
        noise, work = rng.standard_normal(len(self.steps)), self._evaluator.work
        value, _ = self._evaluate_map(conditional.point, VALUE, noise)
        return work.point.copy(), -0.5 * noise @ noise - work.log_jacobian[0], value - work.log_jacobian[0]

    def measure_distance(self, conditional: ConditionalFit, difference: np.ndarray) -> float:
        """Return the squared norm, in the metric Q, of the latent part of the view's vector `difference`."""
        field = self.structure.field
        return float(np.square(whiten_deviation(field, conditional.factor, difference[field.indices])).sum())

    def _evaluate_map(
        self, point: np.ndarray, mode: int, noise: np.ndarray | float = 0.0, damping: np.ndarray | float = 0.0
    ) -> tuple[float, np.ndarray]:
        """Evaluate the moving map that is expanded at the view's `point`."""
        self.budget.spend_cost(self._costs[mode > VALUE])
        transform, hyperparameters = self._transform, self.structure.hyperparameters
        transform.expansion_point.coefficients[0] = point
        transform.hyperparameters.margins[:, 0] = point[hyperparameters]
        transform.offset[: len(self.steps)] = self.ridge + damping
        position = np.zeros(len(point))
        position[len(hyperparameters) :] = noise
        return self._evaluator.evaluate_position(position, mode)

    def _find_mode(self, point: np.ndarray, is_distant: bool = False) -> ConditionalFit | None:
        """Newton's method with a line search, and with Levenberg's damping where Q is indefinite.

        If `point` `is_distant` from the mode, there are more iterations, and the probes' steps adapt.
        """
        work, indices, damping = self._evaluator.work, self.structure.field.indices, 0.0
        diagonal, may_adapt = np.zeros(len(indices)), is_distant
        for _ in range(MAX_DISTANT_ITERATIONS if is_distant else MAX_NEWTON_ITERATIONS):
            work.precision[:] = np.nan
            value, _ = self._evaluate_map(point, VALUE, damping=damping * diagonal)
            if not np.isfinite(work.precision).all():
                return None
            if may_adapt and self.adapt_steps(work.precision[: len(indices)] - damping * diagonal):
                damping, may_adapt = 0.0, False
                continue
            if not work.expansion[1]:
                if damping >= MAX_DAMPING:
                    return None
                diagonal = np.abs(work.precision[: len(indices)] - damping * diagonal)
                diagonal, damping = np.maximum(diagonal, np.median(diagonal)), max(4 * damping, MIN_DAMPING)
                continue
            step, trial_value = work.point - point, value - work.log_jacobian[0]
            decrement, gain = (
                step[indices] @ work.probe_gradients[0, indices],
                trial_value - work.expansion[0],
            )
            tolerance = NEWTON_TOLERANCE if gain > 0.25 * decrement else STALLED_TOLERANCE
            if abs(decrement) < tolerance and value > -np.inf:
                if damping == 0:
                    arrays = work.precision, work.factor, work.corrections
                    if value > self.best_value:
                        self.best_point, self.best_value = point, value
                    return ConditionalFit(work.point.copy(), value, *map(np.copy, arrays))
                length, damping = 1.0, 0.0
            elif not gain > 0.1 * decrement:
                length = self._shorten_step(point, step, work.expansion[0], decrement)
            else:  # a quadratic gains half the decrement, and an exponential more
                is_short = gain > 0.6 * decrement > 1
                length = self._lengthen_step(point, step, trial_value) if is_short else 1.0
            if length == 0:
                return None
            point, damping = point + length * step, 0.25 * damping if damping > MIN_DAMPING else 0.0
            may_adapt = is_distant
            if self.best_value == -np.inf:
                self.best_point = point
        return None

    def _shorten_step(self, point: np.ndarray, step: np.ndarray, value: float, slope: float) -> float:
        """Return the first fraction of `step` that meets Armijo's condition, or 0."""
        for length in 0.3 ** np.arange(1, MAX_LINE_SEARCH_STEPS + 1):
            if self.evaluate_view(point + length * step)[0] - value > 0.1 * length * slope:
                return float(length)
        return 0.0

    def _lengthen_step(self, point: np.ndarray, step: np.ndarray, value: float) -> float:
        """Return the best power of two by which to multiply `step`, at whose end the density has `value`."""
        length = 1.0
        for _ in range(MAX_LINE_SEARCH_STEPS):
            previous, value = value, self.evaluate_view(point + 2 * length * step)[0]
            if not value > previous:
                break
            length *= 2
        return length

    def estimate_deviation(self, conditional: ConditionalFit, direction: np.ndarray) -> float:
        """Return the standard deviation along `direction` in the hyperparameters, with the field fixed.

        It is at most the magnitude of the hyperparameters along `direction`, or 1.
        """
        indices, point = self.structure.hyperparameters, conditional.point
        limit = max(np.abs(point[indices] * direction).max(), 1.0)
        shifted, step = point.copy(), INITIAL_STEP * limit
        shifted[indices] += step * direction
        change = (self.evaluate_view(point)[1] - self.evaluate_view(shifted)[1])[indices] @ direction
        return float(np.fmax(abs(change) / step, limit**-2) ** -0.5)
