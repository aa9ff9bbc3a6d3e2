"""Outliers: rows with no label, and a union of balls that holds a new one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedcredal.conformal.prototype import PrototypeScore, distances, reach
from fedcredal.errors import InputError
from fedcredal.study.schemes.prototype import Ball
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.tasks.task import Cut, Outcomes, Task, Words, checked
from fedcredal.types import Floats


@dataclass(frozen=True, kw_only=True)
class Points(Task):
    """Each site measures the distance to its own centre, so regions need the released `balls`."""

    score: PrototypeScore
    balls: tuple[tuple[Ball, Size], ...] = ()
    level: float = 0.0

    has_numeric_labels = False
    added = ("p_value", "inside")
    words = Words(binding="has the largest ball, and the region is one ball for each site")
    cost_name = "radius"
    steps = ("The region holds the points that lie in any of these balls.",)

    def fitted(self, bodies: Iterable[tuple[Any, Size]], level: float) -> Self:
        return replace(self, balls=tuple(bodies), level=level)

    def p_values(self, outputs: Floats, *, lifted: bool = False) -> Floats:
        """The highest of the sites' contours at each row.

        If `lifted`, every row that a site's exact contour could lift is raised to 1.
        """
        points, highest = self.score.points(checked(self.score, outputs)), np.zeros(len(outputs))
        for ball, size in self.balls:
            scores = distances(points, np.array(ball.centre))
            np.maximum(highest, ball.steps.contour()(scores), out=highest)
            if lifted:
                nearest = scores.min(initial=np.inf, keepdims=True)
                farthest = reach(nearest, size.rows, ball.error) if ball.error else nearest
                highest[scores <= farthest] = 1.0
        return highest

    def outcomes(
        self, outputs: Floats, labels: None, cut: Cut, prepared: Floats | None = None
    ) -> Outcomes:
        return Outcomes(self.p_values(outputs) > self.level, np.full(len(outputs), np.nan))

    def plausibilities(self, outputs: Floats, candidates: Any, cut: Cut) -> Floats:
        if candidates is not None:
            raise InputError("a prototype's rows are themselves the candidates: give only those")
        return self.p_values(outputs, lifted=True)

    def cells(self, outputs: Floats, cut: Cut) -> list[Any]:
        values = self.p_values(outputs)
        return [values, values > self.level]
