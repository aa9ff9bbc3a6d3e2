"""The prototype score, and a ball that holds its full conformal region. See docs/prototypes.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.contour import StepContour
from fedcredal.conformal.grid import Domain
from fedcredal.errors import InputError, RowError
from fedcredal.types import Floats

Embedding: TypeAlias = Callable[[Floats], ArrayLike]
"""(rows, features) -> (rows, dimension). It must not have been fitted to the calibration rows."""

# Far more than the rounding in a mean or a distance, as a share of the ball's radius.
ROUNDING = 1e-10


@dataclass(frozen=True)
class PrototypeScore:
    """The distance to a centre, after an embedding and a projection onto a public ball."""

    radius: float
    dimension: int
    embedding: Embedding | None = None
    domain: Domain = "positive"

    def points(self, outcomes: Floats) -> Floats:
        """(rows, dimension), all within `radius` of the origin."""
        if not len(outcomes):
            return np.empty((0, self.dimension))
        points = embedded(outcomes, self.embedding)
        if points.shape[1] != self.dimension:
            raise InputError(
                f"the study's `dimension` is {self.dimension}, "
                f"but the embedding returned {points.shape[1]} numbers a row"
            )
        return projected(points, self.radius)

    def row_by_row(self, outcomes: Floats) -> Floats:
        """The points, after a check that they do not depend on the other rows."""
        points = self.points(outcomes)
        for part in (slice(1), slice(len(points) // 2, None)) if self.embedding else ():
            if np.abs(self.points(outcomes[part]) - points[part]).max() > 1e-4 * self.radius:
                raise InputError(
                    "the embedding gave a row another point when called on fewer rows. "
                    "Privacy and coverage need each point to depend on its own row alone"
                )
        return points


def embedded(outcomes: Floats, embedding: Embedding | None) -> Floats:
    """(rows, dimension), checked."""
    points = outcomes if embedding is None else np.asarray(embedding(outcomes), dtype=float)
    if points.shape[:1] != outcomes.shape[:1] or points.ndim > (2 if embedding else 32):
        raise InputError(
            f"the embedding must return shape ({len(outcomes)}, dimension), not {points.shape}"
        )
    points = points.reshape(len(points), -1)
    if embedding and not (finite := np.isfinite(points).all(axis=1)).all():
        raise RowError(int(finite.argmin()), "the embedding returned NaN or infinity")
    return points


def projected(points: Floats, radius: float) -> Floats:
    """Each point, or the nearest one to it within `radius` of the origin."""
    lengths = distances(points, 0.0)
    if np.isinf(lengths).any():  # Shrink points whose squares overflow, in the same direction.
        largest = np.abs(points).max(axis=1, keepdims=True)
        points = points / np.where(np.isinf(lengths)[:, None], largest / (2 * radius), 1.0)
        lengths = distances(points, 0.0)
    return points * (radius / np.maximum(lengths, radius))[:, None]


def distances(points: Floats, centre: Floats | float) -> Floats:
    offsets = points - centre
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def widened(contour: StepContour, rows: int, error: float) -> StepContour:
    """A contour of the distance to a centre that is nowhere below the full conformal one.

    `contour` must be nowhere below the split contour of the rows' own distances to that centre,
    and the centre must be within `error` of the rows' mean.
    """
    return StepContour(contour.levels, reach(contour.thresholds, rows, error))


def reach(distance: Floats, rows: int, error: float) -> Floats:
    """How far from the centre a candidate can be, and be no stranger than a row at `distance`."""
    return (distance + error) * ((rows + 1) / (rows - 1) if rows > 1 else np.inf) + error
