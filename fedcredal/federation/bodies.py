"""The part of a release that depends on the site's data, in each of its forms."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from fedcredal.conformal.contour import StepContour
from fedcredal.conformal.grid import Domain, Grid
from fedcredal.federation.values import Level, Value
from fedcredal.privacy.tree import BRANCHES, DEPTH, CountTree


class Steps(Value):
    """A step contour: the region at each level is the scores up to its threshold (null: all)."""

    kind: Literal["steps"] = "steps"
    levels: tuple[Level, ...]
    thresholds: tuple[float | None, ...]

    @model_validator(mode="after")
    def _is_a_contour(self) -> Self:
        contour = self.contour()
        if len(self.levels) != len(self.thresholds):
            raise ValueError("each level needs one threshold")
        rising = contour.thresholds[1:] > contour.thresholds[:-1]
        if rising.any() or (contour.levels[1:] <= contour.levels[:-1]).any():
            raise ValueError("levels must rise, and thresholds must not")
        return self

    @classmethod
    def of(cls, contour: StepContour) -> "Steps":
        thresholds = np.maximum(contour.thresholds, np.finfo(float).min).tolist()
        return cls(
            levels=contour.levels.tolist(),
            thresholds=tuple(None if value == np.inf else value for value in thresholds),
        )

    def contour(self) -> StepContour:
        thresholds = [np.inf if value is None else value for value in self.thresholds]
        return StepContour(np.array(self.levels, dtype=float), np.array(thresholds, dtype=float))


class ClassSteps(Value):
    """A step contour for each class, in the study's order."""

    kind: Literal["class-steps"] = "class-steps"
    classes: tuple[Steps, ...]


class Counts(Value):
    """Noisy counts of scores at each depth of a tree, on the grid for `domain`."""

    kind: Literal["counts"] = "counts"
    domain: Domain
    tree: tuple[tuple[Annotated[int, Field(gt=-(10**9), lt=10**9)], ...], ...]

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if [len(counts) for counts in self.tree] != [BRANCHES ** (k + 1) for k in range(DEPTH)]:
            raise ValueError(f"must have {DEPTH} depths, with {BRANCHES} branches at each")
        return self


class LossTotal(Value):
    """A number that is at least the sum of the losses, each clipped to [0, cap]."""

    kind: Literal["loss-total"] = "loss-total"
    total: Annotated[float, Field(ge=0)]
    cap: Annotated[float, Field(gt=0)] | None


class Prototype(Value):
    """A centre, and a step contour of the distance to it.

    Under `superset`, the centre is certainly within `error` of the mean of the site's points.
    """

    kind: Literal["prototype"] = "prototype"
    centre: tuple[Annotated[float, Field(gt=-1e16, lt=1e16)], ...]
    error: Annotated[float, Field(ge=0)] | None
    steps: Steps


def count_tree(domain: Domain, epsilon: float | None) -> CountTree:
    """The tree that every site of a `pooled` study uses."""
    return CountTree(Grid(domain, BRANCHES**DEPTH - 1).knots, epsilon or np.inf)


def pooled_contour(bodies: Sequence[Counts], rows: int, epsilon: float | None) -> StepContour:
    """The contour for the sites' `rows` rows taken together."""
    tree = [np.sum([body.tree[k] for body in bodies], axis=0) for k in range(DEPTH)]
    return count_tree(bodies[0].domain, epsilon).contour(tree, rows, len(bodies))


Body: TypeAlias = Annotated[
    Steps | ClassSteps | Counts | LossTotal | Prototype, Field(discriminator="kind")
]
