"""What a site sends: the form that all its documents share, and its release for a study.

Where a study has keepers, a pooled site seals its counts, as one share for each keeper.
"""

import hashlib
import json
import secrets
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from datetime import date
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from fedcredal.conformal.contour import Contour
from fedcredal.data import arrays
from fedcredal.data.arrays import MOST_ROWS
from fedcredal.data.values import Fingerprint, Name, RowCount, Value
from fedcredal.errors import InputError
from fedcredal.privacy.sharing import Sharing, seal
from fedcredal.stored.envelope import Document
from fedcredal.study.assembly import Body
from fedcredal.study.keys import MOST_KEEPERS, PublicKey
from fedcredal.study.schemes.scheme import CountedBody, Guarantee, SealedBody, Size
from fedcredal.types import Floats, Ints

Shape = tuple[Annotated[int, Field(ge=1, le=2048)], Annotated[int, Field(ge=1, le=1024)]]
"""The shape of a table of counts: its blocks, and the cells in each."""


class Sealed(Value):
    """A pooled site's table of counts, as a share for each of the `keepers`.

    A predictor leaves the `shares` out.
    """

    identifier: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    pool: Name
    shape: Shape
    keepers: Annotated[tuple[str, ...], Field(min_length=2, max_length=MOST_KEEPERS)]
    shares: Annotated[tuple[str, ...], Field(max_length=MOST_KEEPERS)] = ()


class SiteDocument(Document):
    """A release, a survey or a recheck. If it is `sealed`, it has no counts that can be read."""

    site: Name
    rows: Annotated[int, Field(ge=0, le=MOST_ROWS)]
    epsilon: float | None = None
    simulated: bool = False
    made: date | None = None
    cohort: Name | None = None
    sealed: Sealed | None = None

    @property
    @abstractmethod
    def subject(self) -> str:
        """The fingerprint of the study or the predictor that it is for."""

    @property
    @abstractmethod
    def layout(self) -> str:
        """What its cells mean. Sealed counts are added only to those of the same layout."""

    @property
    @abstractmethod
    def count_table(self) -> Ints | None:
        """Its counts, as (blocks, cells). It is None if they are sealed, or there are none."""

    @abstractmethod
    def without_counts(self) -> Self: ...

    @property
    def sealed_weight(self) -> int:
        """The public number that its counts are multiplied by before they are sealed."""
        return 1

    @property
    def mark(self) -> bytes:
        """A hash that identifies a sealed document. Its shares open for this mark alone."""
        sealed, made = self.sealed, self.made and self.made.isoformat()
        assert sealed
        said = [self.kind, self.subject, self.layout, self.site, self.rows, self.epsilon]
        said += [self.simulated, made, self.cohort]
        said += [sealed.identifier, sealed.pool, sealed.shape, sealed.keepers]
        said += [self.sealed_weight] if self.sealed_weight != 1 else []
        return hashlib.sha256(json.dumps(["fedcredal share 1", *said]).encode()).digest()

    def sealed_for(self, keepers: Sequence[PublicKey], pool: str) -> Self:
        """This document of exact counts, as it may leave the site."""
        counts = self.count_table
        if counts is None:
            raise AssertionError("only counts can be sealed")
        sealed = Sealed(
            identifier=secrets.token_hex(16), pool=pool, shape=counts.shape, keepers=keepers
        )
        heading = self.without_counts().model_copy(update={"sealed": sealed})
        split = Sharing().split(counts * self.sealed_weight, len(keepers))
        each, mark = zip(split, keepers, strict=True), heading.mark
        shares = (seal(share.astype("<u8").tobytes(), key, mark) for share, key in each)
        return heading.with_shares(tuple(b64encode(share).decode() for share in shares))

    def with_shares(self, shares: tuple[str, ...]) -> Self:
        sealed = self.sealed and self.sealed.model_copy(update={"shares": shares})
        return self.model_copy(update={"sealed": sealed}) if sealed else self

    @model_validator(mode="after")
    def _has_counts_once(self) -> Self:
        if self.sealed and (self.count_table is not None or (self.epsilon or 0) < 1e-4):
            raise ValueError("is sealed, so it needs an epsilon, and may have no other counts")
        return self


class Release(SiteDocument):
    """A site's contour, and the public facts needed to read it. `fedcredal.release` makes one.

    Attributes
    ----------
    site, study : str
        The site's name, and the study's fingerprint.
    score, guarantee, unit : str
        As in the study. A pooled site's `guarantee` is "pooled".
    rows : int
        The site's public number of rows, or of people if they are the unit.
    epsilon, delta : float or None
        What was spent. None if the release is not private.
    simulated : bool
        Whether the noise was seeded, and so protects nobody.
    made : date or None
        The day on which it was drawn, in UTC.
    cohort : str or None
        The operator's name for the rows that it is from.
    body
        The only part that depends on the site's data.
    sealed
        For a pooled site of a study with keepers: its counts, as a share for each keeper.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> release = fc.release(study, [0] * 1000, range(1000), site="north")
    >>> release.rows, release.epsilon, fc.Release.from_json(release.to_json()) == release
    (1000, 1.0, True)
    """

    kind: ClassVar[str] = "release"

    study: Fingerprint
    score: Name
    guarantee: Guarantee
    unit: Literal["row", "person"]
    rows: RowCount
    epsilon: Annotated[float, Field(gt=0)] | None
    delta: Annotated[float, Field(ge=0, lt=1)] | None
    simulated: bool
    body: Body

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    @property
    def size(self) -> Size:
        return Size(self.rows, self.epsilon)

    @property
    def subject(self) -> str:
        return self.study

    @property
    def layout(self) -> str:
        return self.body.layout if isinstance(self.body, SealedBody) else ""

    @property
    def count_table(self) -> Ints | None:
        return self.body.table if isinstance(self.body, CountedBody) else None

    def without_counts(self) -> Self:
        assert isinstance(self.body, CountedBody)
        return self.model_copy(update={"body": self.body.without_counts()})

    def contours(self) -> tuple[Contour, ...]:
        """The released contour, or one for each stratum. A prototype's scores are distances."""
        return self.body.contours(self.size)

    def contour(self, scores: ArrayLike) -> Floats:
        """The released contour at raw scores. With several strata, a last axis holds them."""
        values = arrays.numbers(scores, "scores")
        if np.isnan(values).any():
            raise InputError("a score is missing (NaN)")
        found = [contour(values) for contour in self.contours()]
        return found[0] if len(found) == 1 else np.stack(found, axis=-1)
