"""The proposal of bridge sampling: a mixture with a normal component for each mode of the draws."""

import numpy as np

from stanlite.errors import EvidenceError

_SHRINKAGES = np.geomspace(1e-10, 1, 41)
_MIN_COMPONENT_DRAWS = 10
_DISTANT_FACTOR = 2  # times the greatest Mahalanobis distance of a draw


class NormalFit:
    """A normal distribution fitted to `rows`, which are draws in order of iteration.

    Its correlations are shrunk toward 0, by an amount that is chosen on held-out draws.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.mean, self.scale = rows.mean(axis=0), rows.std(axis=0)
        if not (self.scale > 0).all():
            raise EvidenceError("a parameter is constant in the draws, so the chains have not converged")
        standardized = (rows - self.mean) / self.scale
        training, validation = np.array_split(standardized, 2)
        self.axes, self.variances = None, np.ones(len(self.mean))
        if len(training) > len(self.mean):
            variances, axes = np.linalg.eigh(training.T @ training / len(training))
            candidates = self._shrink_variances(variances, _SHRINKAGES[:, None])
            losses = (np.log(candidates) + np.square(validation @ axes).mean(axis=0) / candidates).sum(axis=1)
            variances, self.axes = np.linalg.eigh(standardized.T @ standardized / len(rows))
            self.variances = self._shrink_variances(variances, _SHRINKAGES[losses.argmin()])

    @staticmethod
    def _shrink_variances(variances: np.ndarray, shrinkage: np.ndarray) -> np.ndarray:
        return (1 - shrinkage) * np.maximum(variances, 0) + shrinkage

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, len(self.mean))) * np.sqrt(self.variances)
        return self.mean + self.scale * (z if self.axes is None else z @ self.axes.T)

    def compute_squared_distances(self, points: np.ndarray) -> np.ndarray:
        z = (points - self.mean) / self.scale
        return np.square(z if self.axes is None else z @ self.axes) @ (1 / self.variances)

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        squares = self.compute_squared_distances(points)
        return -0.5 * (squares + np.log(2 * np.pi * self.variances).sum()) - np.log(self.scale).sum()


class MixtureProposal:
    """A mixture fitted to `draws`, of shape (chains, draws, dimension), with the mode indexes `modes`.

    A mode with too few draws has no component. The bridge still counts it, by its share of the draws.
    """

    def __init__(self, draws: np.ndarray, modes: np.ndarray) -> None:
        rows, row_modes = draws.swapaxes(0, 1).reshape(-1, draws.shape[2]), modes.T.ravel()
        counts = np.bincount(row_modes)
        self._modes = np.flatnonzero(counts >= min(_MIN_COMPONENT_DRAWS, int(counts.max())))
        self.components = [NormalFit(rows[row_modes == mode]) for mode in self._modes]
        self.weights = counts[self._modes] / counts[self._modes].sum()
        self._means = np.array([component.mean for component in self.components])

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(count, self.weights).tolist()
        return np.concatenate([x.draw_points(size, rng) for x, size in zip(self.components, counts)])

    def _compute_log_terms(self, points: np.ndarray) -> np.ndarray:
        """Return the log of weight times density, with a row for each component."""
        return np.log(self.weights)[:, None] + [x.compute_log_density(points) for x in self.components]

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._compute_log_terms(points))

    def reflect_points(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Reflect each point about the mean of a component, drawn given it. This preserves the mixture."""
        terms = self._compute_log_terms(points)
        return 2 * self._means[(terms + rng.gumbel(size=terms.shape)).argmax(axis=0)] - points

    def compute_distance_limits(self, draws: np.ndarray, modes: np.ndarray) -> np.ndarray:
        """Return for each component a squared distance that is well beyond all `draws` of its mode."""
        return _DISTANT_FACTOR**2 * np.array(
            [
                x.compute_squared_distances(draws[modes == i]).max()
                for x, i in zip(self.components, self._modes)
            ]
        )

    def is_distant(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return whether each point exceeds the squared distance in `limits` from every component."""
        distances = np.array([x.compute_squared_distances(points) for x in self.components])
        return (distances - limits[:, None]).min(axis=0) > 0
