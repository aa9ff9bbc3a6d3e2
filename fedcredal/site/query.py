"""What may be asked of a site's rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from fedcredal.privacy.noise import Noise
from fedcredal.privacy.sharing import LeftToKeepers
from fedcredal.site.account import Account
from fedcredal.site.admission import site_name
from fedcredal.site.ledger_entry import Kind, LedgerEntry
from fedcredal.site.parts import Selection
from fedcredal.site.rows import SiteRows
from fedcredal.site.sample import Sample
from fedcredal.site.table_keys import TableKeys
from fedcredal.study.scoring import Scorer
from fedcredal.study.site_document import SiteDocument
from fedcredal.study.study import Study
from fedcredal.types import Bools

D = TypeVar("D", bound=SiteDocument)
Cost: TypeAlias = tuple[float | None, float | None]
"""Epsilon and delta, which are None if nothing is private."""


@dataclass(frozen=True)
class Query(ABC, Generic[D]):
    """A question to one site: its part of the table, its cost and its mechanism. All is public.

    An `attended` query comes from the site's operator, who may be told that the table has changed.
    A `simulated` one is paid for in no lasting ledger, and its document says so.
    """

    study: Study
    site: str
    cohort: str | None = None
    scorer: Scorer | None = None
    attended: bool = True
    own_noise: bool = field(default=False, kw_only=True)
    simulated: bool = field(default=False, kw_only=True)

    kind: ClassVar[Kind]
    document: ClassVar[type[Any]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "site", site_name(self.site))
        if self.cohort is not None:
            object.__setattr__(self, "cohort", site_name(self.cohort, "cohort"))

    @property
    def subject(self) -> str:
        """The fingerprint of what is asked."""
        return self.study.fingerprint

    @property
    @abstractmethod
    def content(self) -> str:
        """What leaves the site, in words for a privacy officer."""

    @property
    def blank(self) -> Any:
        """What the mechanism reads in place of a unit that was lost. A count leaves it out."""
        return -1

    @abstractmethod
    def sample(self, rows: SiteRows) -> Sample:
        """What the mechanism reads from each row. It depends on that row alone."""

    def preview(self, rows: SiteRows) -> str | None:
        """What the operator is shown before a new answer. It refuses one that would be useless."""
        return None

    @abstractmethod
    def select(self, account: Account, table: TableKeys) -> Selection:
        """The units that it reads."""

    @abstractmethod
    def cost(self, size: int) -> Cost:
        """What each of so many units pays. Too few are refused."""

    @abstractmethod
    def mechanism(self, sample: Sample, noise: Noise) -> D: ...

    @property
    def keepers(self) -> tuple[str, ...]:
        """The public keys of those who will add its noise; none if the site adds its own."""
        roster = self.study.roster
        return roster.keepers if roster.pool_of(self.site) and not self.own_noise else ()

    def draw(self, sample: Sample, noise: Noise) -> D:
        """The document that may leave the site."""
        if not (self.keepers and sample.size):
            return self.mechanism(sample, noise)
        exact = self.mechanism(sample, LeftToKeepers(noise))
        return exact.sealed_for(self.keepers, self.study.roster.pool_of(self.site) or "")

    def placed(self, account: Account, table: TableKeys) -> Self:
        """The query, in the cohort that the ledger knows these rows to be of."""
        return self

    def stored_in(self, entries: Iterable[LedgerEntry]) -> LedgerEntry | None:
        """The entry that answered it before."""
        return next(iter(self.earlier(entries, self.kind, {self.subject})), None)

    def is_changed(self, entry: LedgerEntry, account: Account, table: TableKeys) -> bool:
        """Whether the stored answer is from another table."""
        if entry.digest:
            return entry.digest not in table.digests
        return not entry.held_digest and self.read(entry).rows != table.size

    def held_again(self, entry: LedgerEntry, account: Account, table: TableKeys) -> Bools | None:
        """The rows that the stored answer held back, if it did, and the ledger recorded them."""
        return None

    def read(self, entry: LedgerEntry) -> D:
        return self.document.from_json(entry.release_json, f"the {self.kind} in the ledger")

    def earlier(
        self, entries: Iterable[LedgerEntry], kind: Kind, subjects: Collection[str] | None = None
    ) -> list[LedgerEntry]:
        """The site's entries of a kind in this cohort; only those for `subjects`, if given."""
        own = (entry for entry in entries if entry.is_of(kind, self.site, self.cohort))
        return [entry for entry in own if subjects is None or entry.study in subjects]

    def heading(self, size: int, noise: Noise) -> dict[str, Any]:
        """The public keys that every document has."""
        made = None if noise.simulated else today()
        keys = {"site": self.site, "cohort": self.cohort, "rows": size}
        return keys | {"simulated": self.simulated or noise.simulated, "made": made}


def today() -> date:
    return datetime.now(UTC).date()
