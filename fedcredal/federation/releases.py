"""The one thing that leaves a site."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedcredal.conformal.contour import Contour
from fedcredal.conformal.evalues import EValueContour
from fedcredal.errors import InputError
from fedcredal.federation.bodies import (
    Body,
    ClassSteps,
    Counts,
    LossTotal,
    Prototype,
    pooled_contour,
)
from fedcredal.federation.files import PathLike, sealed, unsealed, write_text
from fedcredal.federation.values import Name, Rows, Value, explained
from fedcredal.inputs import arrays
from fedcredal.types import Floats


class Release(Value):
    """A site's contour, and the public facts needed to read it. See docs/formats.md.

    Only `body` depends on the data. `rows` counts people if they are the unit. `epsilon` and
    `delta` are what was spent, and are None if the release is not private.
    """

    site: Name
    study: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    score: Name
    guarantee: Literal["superset", "coverage", "pooled"]
    unit: Literal["row", "person"]
    rows: Rows
    epsilon: Annotated[float, Field(gt=0)] | None
    delta: Annotated[float, Field(ge=0, lt=1)] | None
    simulated: bool
    body: Body

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    def contours(self) -> tuple[Contour, ...]:
        """The released contour, or one for each class. A prototype's scores are distances."""
        if isinstance(self.body, Counts):
            return (pooled_contour([self.body], self.rows, self.epsilon),)
        if isinstance(self.body, ClassSteps):
            return tuple(steps.contour() for steps in self.body.classes)
        if isinstance(self.body, LossTotal):
            return (EValueContour.of(self.body.total, self.rows, self.body.cap),)
        if isinstance(self.body, Prototype):
            return (self.body.steps.contour(),)
        return (self.body.contour(),)

    def contour(self, scores: ArrayLike) -> Floats:
        """The released contour at raw scores. Under `per_class`, a last axis holds the classes."""
        values = arrays.numbers(scores, "scores")
        if np.isnan(values).any():
            raise InputError("a score is missing (NaN)")
        contours = self.contours()
        if isinstance(self.body, ClassSteps):
            return np.stack([contour(values) for contour in contours], axis=-1)
        return contours[0](values)

    def to_json(self) -> str:
        return sealed("release", self.model_dump(mode="json"))

    def save(self, path: PathLike) -> None:
        write_text(path, self.to_json())

    @classmethod
    def from_json(cls, text: str, source: str = "the release") -> "Release":
        return cls.from_content(unsealed(text, source, "release")[1], source)

    @classmethod
    def from_content(cls, content: dict[str, Any], source: str) -> "Release":
        with explained(f"{source} is not a valid release"):
            return cls.model_validate(content)
