"""The prototype score, and a ball that holds its full conformal region.

See docs/papers/prototypes.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.contour import StepContour
from fedcredal.conformal.grid import Domain
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError, RowError
from fedcredal.types import Floats

Embedding: TypeAlias = Callable[[Floats], ArrayLike]
"""(rows, features) -> (rows, dimension). It must not have been fitted to the calibration rows."""

# Far more than the rounding in a mean or a distance, as a share of the ball's radius.
ROUNDING = 1e-10


@dataclass(frozen=True, kw_only=True)
class PrototypeScore(Score):
    """The distance to a centre, after an embedding and a projection onto a public ball."""

    radius: float
    features: tuple[str, ...] | None = None
    embedding: str | None = None
    dimension: int | None = None
    scorer: Embedding | None = None
    domain: ClassVar[Domain] = "positive"
    labelled = False

    def __post_init__(self) -> None:
        if self.features is None and self.embedding is None:
            raise InputError(
                "the score 'prototype' needs `features`, the names of the outcome's columns, or an "
                "`embedding`"
            )
        if (self.embedding is None) != (self.dimension is None):
            raise InputError(
                "`embedding` and `dimension`, the count of numbers that it gives a row, go together"
            )

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.features

    @property
    def needs_scorer(self) -> bool:
        return self.embedding is not None

    @property
    def in_words(self) -> str:
        embedded = f"Apply the embedding {self.embedding!r}. " * bool(self.embedding)
        return f"{embedded}Draw each point in to within {self.radius:g} of the origin."

    @property
    def coordinates(self) -> int:
        return self.dimension or len(self.features or ())

    def points(self, outcomes: Floats) -> Floats:
        """(rows, coordinates), all within `radius` of the origin."""
        if not len(outcomes):
            return np.empty((0, self.coordinates))
        points = embedded(outcomes, self.scorer)
        if points.shape[1] != self.coordinates:
            raise InputError(
                f"the study's `dimension` is {self.dimension}, "
                f"but the embedding returned {points.shape[1]} numbers a row"
            )
        return projected(points, self.radius)

    def calibration(self, outputs: Floats, labels: Any) -> Floats:
        """The points, after a check that they do not depend on the other rows."""
        points = self.points(outputs)
        for part in (slice(1), slice(len(points) // 2, None)) if self.scorer else ():
            if np.abs(self.points(outputs[part]) - points[part]).max() > 1e-4 * self.radius:
                raise InputError(
                    "the embedding gave a row another point when called on fewer rows. "
                    "Privacy and coverage need each point to depend on its own row alone"
                )
        return points


def embedded(outcomes: Floats, embedding: Embedding | None) -> Floats:
    """The outcomes as checked points, of shape (rows, dimension)."""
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
    """Each point's Euclidean distance from the centre."""
    # One layout gives one order of addition, so that equal points are at equal distances.
    offsets = np.ascontiguousarray(points - centre)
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
