"""What every score has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fedcredal.conformal.grid import Domain
from fedcredal.types import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class Score(ABC):
    """How strange a label is, given a model's outputs. Its fields are the study keys it takes."""

    domain: ClassVar[Domain]
    """Where the scores lie."""
    labelled: ClassVar[bool] = True
    probabilities: ClassVar[bool] = False
    """Whether each row of outputs must add up to 1."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Study keys whose default is another with this score."""
    requirement: ClassVar[str] = ""
    header_pattern: ClassVar[str] = "*"
    """The header of each of the `columns` in a table, with * for its name."""

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The names of the outputs, in order; None if any will do."""
        return None

    @property
    def needs_scorer(self) -> bool:
        """Whether the user must supply a function, which no file can hold."""
        return False

    @property
    @abstractmethod
    def in_words(self) -> str:
        """How to work it out by hand, for a threshold t."""

    @property
    def logits(self) -> bool:
        """Whether the model gives logits, which are turned into probabilities as they are read."""
        return False

    def bounded(self, outputs: Floats) -> Floats:
        """The outputs, with a far but finite number for each infinite one that makes sense."""
        return outputs

    def accepts(self, outputs: Floats) -> Bools | bool:
        """Which rows of finite outputs can be scored. `requirement` says what the others lack."""
        return True

    @abstractmethod
    def calibration(self, outputs: Floats, labels: Any) -> Floats:
        """What a site's mechanism reads from each row. It depends on that row alone."""
