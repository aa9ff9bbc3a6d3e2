"""What one run of fedcredal's own ServerApp is to do."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from fedcredal.inputs.values import Value, explained


class Job(Value):
    """The options of a run, which server/pyproject.toml describes. It travels as JSON."""

    timeout: Annotated[float, Field(gt=0, lt=10**7)] = 600
    without: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    survey: bool = False
    recheck: float | None = None
    labels: bool = True
    sealed: Path | None = None
    progress: Path | None = None

    @classmethod
    def of(cls, options: object) -> Self:
        with explained("invalid options for the run"):
            return cls.model_validate(options)
