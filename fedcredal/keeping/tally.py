"""What a keeper sends to the server."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from fedcredal.inputs.values import Fingerprint, Name, Value, digest
from fedcredal.study.documents import Document
from fedcredal.study.key_types import PublicKey
from fedcredal.study.site_document import Shape
from fedcredal.types import Keys


class Sum(Value):
    """One batch's shares and one draw of noise at `epsilon`. `sites` has each document's mark."""

    sites: Annotated[dict[Name, Fingerprint], Field(min_length=1)]
    epsilon: Annotated[float, Field(ge=1e-11)]
    shape: Shape
    total: str

    @staticmethod
    def spelled(table: Keys) -> str:
        return b64encode(table.astype("<u8").tobytes()).decode()

    @property
    def table(self) -> Keys:
        return np.frombuffer(b64decode(self.total), dtype="<u8").reshape(self.shape)

    @model_validator(mode="after")
    def _has_its_shape(self) -> Self:
        _ = self.table
        return self


class Tally(Document):
    """A keeper's noisy sums. `Keeper.tally` makes one. Alone, it is uniform and says nothing.

    Attributes
    ----------
    keeper : str
        The keeper's public key.
    subject : str
        The fingerprint of the study, or of the predictor that was rechecked.
    sums
        One for each batch: the sites of one pool that were tallied together.

    Examples
    --------
    See `Keeper`, or:

    >>> Tally.kind
    'tally'
    """

    kind: ClassVar[str] = "tally"

    keeper: PublicKey
    subject: Fingerprint
    sums: Annotated[tuple[Sum, ...], Field(min_length=1)]

    @property
    def marks(self) -> list[str]:
        """Of all the documents that it adds up."""
        return [mark for added in self.sums for mark in added.sites.values()]


def batch_name(marks: Iterable[str]) -> str:
    """A short name for the sealed documents with these marks, in any order."""
    return digest(sorted(marks))[:12]
