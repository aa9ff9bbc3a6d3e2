"""What a site releases for the score `precision`: bands of probability by what happened."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from fedcredal.conformal.contour import Contour
from fedcredal.errors import InputError
from fedcredal.inputs.values import Level, NoisyCount
from fedcredal.schemes.counted import CountedBody, SealedBody
from fedcredal.schemes.scheme import Size
from fedcredal.types import Ints


class BandCounts(CountedBody):
    """Noisy counts of rows in the bands between `edges`. A band holds its upper edge.

    Each group has two lists. With two classes, the bands are of the second one's probability, and
    the lists are of the first class's rows and the second's. With more, the bands are of the top
    probability, and the lists are of the rows where the top class is wrong and where it is right.
    """

    kind: Literal["bands"] = "bands"
    edges: tuple[Level, ...]
    counts: tuple[tuple[NoisyCount, ...], ...]

    @model_validator(mode="after")
    def _has_a_count_for_each_band(self) -> Self:
        if {*map(len, self.counts)} != {len(self.edges) + 1}:
            raise ValueError("each list of `counts` must have one for each band")
        return self

    @property
    def table(self) -> Ints:
        return np.array(self.counts)

    def without_counts(self) -> "SealedBands":
        return SealedBands(edges=self.edges, blocks=len(self.counts))

    def contours(self, size: Size) -> tuple[Contour, ...]:
        raise InputError("a release for the score 'precision' has counts in place of a contour")


class SealedBands(SealedBody):
    kind: Literal["sealed-bands"] = "sealed-bands"
    edges: tuple[Level, ...]
    blocks: int

    @property
    def layout(self) -> str:
        return f"{self.blocks} blocks of the bands {self.edges}"

    def takes(self, shape: tuple[int, int]) -> bool:
        return shape == (self.blocks, len(self.edges) + 1)

    def filled(self, counts: Ints) -> BandCounts:
        return BandCounts(edges=self.edges, counts=counts.tolist())
