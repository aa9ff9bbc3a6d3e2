"""Sorted adaptive prediction sets (Huang et al. 2024), with no randomisation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedcredal.conformal.class_scores import Aps
from fedcredal.conformal.grid import Domain
from fedcredal.types import Floats


@dataclass(frozen=True, kw_only=True)
class Saps(Aps):
    """Trusts the largest probability and the order of the classes, and no other probability.

    >>> Saps(classes=("a", "b", "c"), penalty=0.25).every(np.array([[0.2, 0.5, 0.3]])).tolist()
    [[0.75, 0.0, 0.5]]
    """

    penalty: float = 0.2
    domain: ClassVar[Domain] = "positive"

    @property
    def in_words(self) -> str:
        return (
            "The likeliest class scores 0. Any other scores the largest probability, plus "
            f"{self.penalty:g} for each likelier class after the first."
        )

    def by_rank(self, falling: Floats) -> Floats:
        scores = falling[:, :1] + self.penalty * np.arange(-1, falling.shape[1] - 1)
        scores[:, 0] = 0
        return scores
