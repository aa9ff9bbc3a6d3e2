"""A user's own score function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.grid import Domain
from fedcredal.errors import InputError, RowError
from fedcredal.types import Floats, Ints

ScoreFunction: TypeAlias = Callable[[Floats, Any], ArrayLike]
"""(outputs, labels) -> one score a row. Labels are class positions, or numbers."""


@dataclass(frozen=True)
class CustomScore:
    """A score function whose results are checked."""

    function: ScoreFunction
    domain: Domain = "signed"

    def of(self, outputs: Floats, labels: Floats | Ints) -> Floats:
        scores = np.array(self.function(outputs, labels), dtype=float)
        if scores.shape != labels.shape:
            raise InputError(
                f"the score function must return one number a row, shape {labels.shape}, "
                f"but returned shape {scores.shape}"
            )
        if np.isnan(scores).any():
            raise RowError(int(np.isnan(scores).argmax()), "the score function returned NaN")
        return scores

    def row_by_row(self, outputs: Floats, labels: Floats | Ints) -> Floats:
        """The scores, after a check that they do not depend on the other rows."""
        scores = self.of(outputs, labels)
        for part in (slice(1), slice(len(labels) // 2, None)):
            scale = np.abs(scores[np.isfinite(scores)]).mean() if np.isfinite(scores).any() else 0
            again = self.of(outputs[part], labels[part])
            if not np.allclose(again, scores[part], rtol=1e-5, atol=1e-6 * scale):
                raise InputError(
                    "the score function gave a row another score when called on fewer rows. "
                    "Privacy and coverage need each score to depend on its own row alone"
                )
        return scores


@dataclass(frozen=True)
class CustomClassScore(ClassScore):
    """A user's score, asked about each class in turn."""

    score: CustomScore
    classes: int

    @property
    def domain(self) -> Domain:
        return self.score.domain

    def every(self, outputs: Floats) -> Floats:
        labels = (np.full(len(outputs), label) for label in range(self.classes))
        return np.column_stack([self.score.of(outputs, label) for label in labels])

    def of(self, outputs: Floats, labels: Ints) -> Floats:
        return self.score.row_by_row(outputs, labels)
