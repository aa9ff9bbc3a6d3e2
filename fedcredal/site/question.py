"""What may be asked of a site's rows: a release, a survey or a recheck."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from pydantic import BeforeValidator, PlainSerializer, PrivateAttr

from fedcredal.data.values import Value
from fedcredal.errors import InputError
from fedcredal.privacy.noise import Noise
from fedcredal.privacy.sharing import LeftToKeepers
from fedcredal.site.admission import site_name
from fedcredal.site.ledger import Account
from fedcredal.site.ledger_file import Kind, LedgerEntry
from fedcredal.site.parts import Selection
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.site.table_keys import TableKeys
from fedcredal.study.release import SiteDocument
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.types import Bools

D = TypeVar("D", bound=SiteDocument)
Cost: TypeAlias = tuple[float | None, float | None]
"""Epsilon and delta, which are None if nothing is private."""


@dataclass(frozen=True)
class Respondent:
    """The site that a question is put to, and its own settings, which no message can hold.

    `from_operator` is true if the site's operator asks, and false if a server does. Only the
    operator gets refusals that depend on the rows, such as that the table has changed.

    With `own_noise`, a pooled site adds its noise itself, and leaves none to the keepers. A
    `simulated` answer is paid for in no lasting ledger, and its document says so. `hold_back` is
    the share of units that a release keeps for an audit or a recheck.
    """

    site: str
    cohort: str | None = None
    scorer: Scorer | None = None
    from_operator: bool = True
    own_noise: bool = False
    simulated: bool = False
    hold_back: float | None = None


class Question(Value, Generic[D]):
    """What is asked of sites: which of their rows, at what cost, and by which mechanism.

    Its fields are public, and are also the message on Flower. `at` puts it to one site.
    """

    study: Annotated[
        Study,
        BeforeValidator(lambda keys: keys if isinstance(keys, Study) else Study.received(keys)),
        PlainSerializer(Study.keys_set),
    ]

    kind: ClassVar[Kind]
    document: ClassVar[type[Any]]
    _to: Respondent = PrivateAttr()

    def at(self, site: str, cohort: str | None = None, **settings: Any) -> Self:
        """This question for one site. The `settings` are those of a Respondent."""
        asked = self.model_copy()
        cohort = None if cohort is None else site_name(cohort, "cohort")
        asked._to = Respondent(site_name(site), cohort, **settings)
        return asked

    def changed(self, **settings: Any) -> Self:
        """This question for the same site, with other settings."""
        return self.at(**vars(self.to) | settings)

    @property
    def to(self) -> Respondent:
        return self._to

    @property
    def site(self) -> str:
        return self._to.site

    @property
    def cohort(self) -> str | None:
        return self._to.cohort

    @property
    def reads_labels(self) -> bool:
        return self.study.scoring.labelled

    def check(self, document: Any) -> None:
        """Refuse a document that is not an answer to this question."""
        if not isinstance(document, self.document):
            wanted = self.document.__name__
            raise InputError(f"expected a {wanted}, not a {type(document).__name__}")
        if document.subject not in self.subjects:
            other = "predictor" if self.kind == "recheck" else "study"
            raise InputError(
                f"the {self.kind} of site {document.site!r} is for another {other}: its "
                f"fingerprint is {document.subject[:12]}, and this one's is {self.subject[:12]}"
            )
        self.check_form(document)

    def check_form(self, document: D) -> None:
        """Refuse an answer from a site that takes no part, or with other cells or keepers."""
        roster, title = self.study.roster, f"the {self.kind} of site {document.site!r}"
        if self.study.sites is not None and document.site not in self.study.sites:
            raise InputError(f"site {document.site!r} is not among the study's sites")
        sealed = document.sealed
        if sealed and not (sealed.keepers == roster.keepers and roster.pool_of(document.site)):
            raise InputError(f"{title} is sealed, but not for a pool and the keepers of this study")
        if not self.fits(document):
            raise InputError(f"{title} is not of the form that was asked for")

    @abstractmethod
    def fits(self, document: D) -> bool:
        """Whether the document has the form that was asked for."""

    @property
    def subjects(self) -> Collection[str]:
        """The fingerprints that an answer may have."""
        return {self.subject}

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
        """Choose the units of the table that the answer is made from."""

    @abstractmethod
    def cost(self, size: int) -> Cost:
        """What each of so many units pays. Too few are refused."""

    @abstractmethod
    def mechanism(self, sample: Sample, noise: Noise) -> D:
        """The document that this sample and this noise give."""

    @property
    def keepers(self) -> tuple[str, ...]:
        """The public keys of those who will add its noise; none if the site adds its own."""
        roster = self.study.roster
        return roster.keepers if roster.pool_of(self.site) and not self.to.own_noise else ()

    def draw(self, sample: Sample, noise: Noise) -> D:
        """The document that may leave the site."""
        if not (self.keepers and sample.size):
            return self.mechanism(sample, noise)
        exact = self.mechanism(sample, LeftToKeepers(noise))
        return exact.sealed_for(self.keepers, self.study.roster.pool_of(self.site) or "")

    def placed(self, account: Account, table: TableKeys) -> Self:
        """The question, in the cohort that the ledger knows these rows to be of."""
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
        of_kind = (entry for entry in entries if entry.is_of(kind, self.site, self.cohort))
        return [entry for entry in of_kind if subjects is None or entry.study in subjects]

    def heading(self, size: int, noise: Noise) -> dict[str, Any]:
        """The public keys that every document has."""
        made = None if noise.simulated else today()
        keys = {"site": self.site, "cohort": self.cohort, "rows": size}
        return keys | {"simulated": self.to.simulated or noise.simulated, "made": made}


def today() -> date:
    return datetime.now(UTC).date()
