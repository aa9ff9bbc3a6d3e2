"""Bodies that are tables of counts, which add up over a pool and can be sealed for keepers."""

from abc import abstractmethod

from fedcredal.conformal.contour import Contour
from fedcredal.errors import InputError
from fedcredal.inputs.values import Value
from fedcredal.schemes.scheme import Size
from fedcredal.types import Ints


class CountedBody(Value):
    @property
    @abstractmethod
    def table(self) -> Ints:
        """(blocks, cells)."""

    @abstractmethod
    def without_counts(self) -> "SealedBody": ...


class SealedBody(Value):
    """Stands in for counts that are sealed, and says what they are of."""

    @property
    @abstractmethod
    def layout(self) -> str:
        """Counts are added only to those of the same layout."""

    @abstractmethod
    def takes(self, shape: tuple[int, int]) -> bool:
        """Whether a table of this shape can fill it."""

    @abstractmethod
    def filled(self, counts: Ints) -> CountedBody: ...

    def contours(self, size: Size) -> tuple[Contour, ...]:
        raise InputError("a sealed release has no contour. Its pool's needs the keepers' tallies")
