"""What a site sends, and how its counts are sealed for the keepers."""

import hashlib
import json
import secrets
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Self

from pydantic import Field, model_validator

from fedcredal.inputs.arrays import MOST_ROWS
from fedcredal.inputs.values import Name, Value
from fedcredal.privacy.sealing import seal
from fedcredal.privacy.sharing import Sharing
from fedcredal.study.documents import Document
from fedcredal.study.key_types import MOST_KEEPERS, PublicKey
from fedcredal.types import Ints

Shape = tuple[Annotated[int, Field(ge=1, le=2048)], Annotated[int, Field(ge=1, le=1024)]]
"""Of a table of counts: its blocks, and the cells in each."""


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
        """(blocks, cells); None if it is sealed, or is not made of counts."""

    @abstractmethod
    def without_counts(self) -> Self: ...

    @property
    def sealed_weight(self) -> int:
        """The public number that its counts are multiplied by before they are sealed."""
        return 1

    @property
    def mark(self) -> bytes:
        """Identifies a sealed document. Its shares open for this mark alone."""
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
