"""What a keeper sends to the server, and what is said when a pool cannot go on.

Keepers and the server give the same advice: the step that works, and what it costs.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from fedcredal.data.names import listed
from fedcredal.data.values import Fingerprint, Name, Value, digest
from fedcredal.errors import InputError
from fedcredal.stored.envelope import Document
from fedcredal.study.keys import PublicKey
from fedcredal.study.release import Shape, SiteDocument
from fedcredal.types import Keys

FROM_THE_LEDGER = "(a site can export what it sent, at no cost, with `fedcredal ledger --export`)"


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
        """The marks of all the documents that it adds up."""
        return [mark for added in self.sums for mark in added.sites.values()]


def batch_name(marks: Iterable[str]) -> str:
    """A short name for the sealed documents with these marks, in any order."""
    return digest(sorted(marks))[:12]


class DocumentError(InputError):
    """One `document` is at fault, so that a command can name its file."""

    def __init__(self, message: str, document: object = None) -> None:
        super().__init__(message)
        self.document = document


def starting_again(kind: str) -> str:
    if kind == "recheck":
        return "the pool's rechecks of that cohort are lost: leave them and their tallies out"
    return (
        "the pool must start again: give the study another `name`, and have every site answer "
        "it, for which each pays its epsilon again"
    )


def restoring(kind: str) -> str:
    return (
        f"Give the files that were tallied, in place of any newer ones {FROM_THE_LEDGER}, and keep "
        "their sites in the study. A site that was tallied cannot be left out or replaced by "
        f"itself. To do without those files, {starting_again(kind)}"
    )


def if_a_keeper_is_lost(kind: str) -> str:
    step = "Later rechecks need --own-noise" if kind == "recheck" else "Name a new keeper in it"
    return f"If a keeper's file was lost before it tallied, {starting_again(kind)}. {step}"


def check_once_each(documents: Sequence[SiteDocument]) -> None:
    """A site answers once, except that it may recheck each cohort with labels and without."""
    times = Counter(
        (document.site, getattr(document, "period", None), getattr(document, "labelled", None))
        for document in documents
    )
    if twice := [site for (site, *_), count in times.items() if count > 1]:
        raise InputError(
            f"more than one {documents[0].kind} comes from {listed(twice)}, and no site may count "
            "twice. Give only one. If a keeper has tallied one of them, it must be that one"
        )
