"""A site's recheck: a noisy count of a predictor's misses on rows that did not calibrate it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from fedcredal.errors import (
    BudgetError,
    FedcredalWarning,
    InputError,
    TableConflictError,
)
from fedcredal.inputs.values import digest, explained
from fedcredal.monitoring.foresight import Foresight
from fedcredal.monitoring.recheck import Form, Recheck, blocks_of
from fedcredal.monitoring.recheck_cells import recheck_sample
from fedcredal.privacy.histogram import Histogram
from fedcredal.privacy.noise import Noise
from fedcredal.schemes.scheme import spendable
from fedcredal.server.predictor import Predictor
from fedcredal.server.rule import Rule
from fedcredal.site.account import Account
from fedcredal.site.admission import site_name
from fedcredal.site.answering import answer, check_cohort
from fedcredal.site.copies import copied
from fedcredal.site.frames import checked_rows
from fedcredal.site.ledger import Ledger
from fedcredal.site.ledger_entry import LedgerEntry
from fedcredal.site.marks import check_model
from fedcredal.site.older_ledgers import UNRECORDED
from fedcredal.site.parts import Part, Selection
from fedcredal.site.query import Cost, Query
from fedcredal.site.rows import SiteRows
from fedcredal.site.sample import Sample
from fedcredal.site.table_keys import TableKeys
from fedcredal.study.key_types import Epsilon
from fedcredal.study.study import Study

_MOST_CLASSES_TRIED = 20
_CONTENTS = {
    "misses": "noisy counts of the rows that the predictor covers and misses",
    "table": "noisy counts of the cases and of the other rows, flagged and not",
    "flagged": "noisy counts of the rows that are flagged and not",
}


def recheck(
    predictor: Predictor,
    outputs: Any,
    labels: Any = None,
    *,
    site: str,
    epsilon: float,
    ledger: Ledger,
    cohort: str | None = None,
    person: Any = None,
    group: Any = None,
    censored: Any = None,
    event: Any = None,
    model: str | None = None,
    own_noise: bool = False,
) -> Recheck:
    """Count a predictor's misses on new rows, with epsilon-private noise, for `monitor`.

    Parameters
    ----------
    predictor : Predictor
    outputs, labels, person, group, censored, event, model, own_noise
        As for `release`. The rows are a new cohort, in which people may return, or those
        that the release held back. An alert needs no `labels`: it then counts the rows flagged,
        and the cohort can be rechecked again when they arrive, if the budget allows both.
    site : str
    epsilon : float
        What these rows pay.
    ledger : Ledger
        The site's own. It refuses rows that calibrated the predictor.
    cohort : str, optional
        The name of the new rows. Held-back rows need none.

    Returns
    -------
    Recheck
        Asking again gives the same one, at no cost.

    Examples
    --------
    See `monitor`, or:

    >>> import tempfile, fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 900, range(900), site="a")])
    >>> ledger = fc.Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> keys = {"site": "a", "epsilon": 1, "ledger": ledger, "cohort": "Q2"}
    >>> new = recheck(predictor, [0] * 500, [1e9] * 500, **keys)
    >>> abs(new.missed[0] - 500) < 30
    True
    """
    if not isinstance(ledger, Ledger):
        raise InputError("a recheck needs the site's `ledger`, which knows the calibration rows")
    labelled = labels is not None or not predictor.study.is_alert
    columns = {"person": person, "group": group, "censored": censored, "event": event}
    columns["remembered"] = ledger.person_column(site)
    rows = checked_rows(predictor.study, outputs, labels, site=site, **columns, labelled=labelled)
    check_model(predictor.study, model)
    query = RecheckQuery.of(predictor, site, epsilon, cohort)
    query = replace(query, own_noise=own_noise, labelled=labelled)
    made = answer(query, rows, ledger).document
    assert made
    return made


def check_recheckable(study: Study, epsilon: float, *, labelled: bool = True) -> None:
    if not (labelled or study.is_alert):
        raise InputError("only an alert can be rechecked with no labels, by the share it flags")
    if not study.scoring.labelled:
        raise InputError(f"a {study.score!r} predictor cannot be rechecked")
    with explained("invalid epsilon"):
        TypeAdapter(Epsilon).validate_python(epsilon, strict=True)


@dataclass(frozen=True, kw_only=True)
class RecheckQuery(Query[Recheck]):
    """The query for a noisy count of misses.

    `rule` is all that a site needs of a predictor. `held` is set if a release held these rows back.
    Unless it is `labelled`, it counts only the rows that an alert flags.
    """

    rule: Rule
    epsilon: float
    labelled: bool = True
    held: Selection | None = None
    predictor: Predictor | None = None

    kind = "recheck"
    document = Recheck

    def __post_init__(self) -> None:
        super().__post_init__()
        check_recheckable(self.study, self.epsilon, labelled=self.labelled)

    @classmethod
    def of(
        cls, predictor: Predictor, site: str, epsilon: float, cohort: str | None = None
    ) -> "RecheckQuery":
        if site_name(site) not in predictor.sites:
            raise InputError(f"site {site!r} is not in the predictor, which promises it nothing")
        rule = predictor.rule()
        return cls(
            rule.study, site, cohort, rule.scorer, rule=rule, epsilon=epsilon, predictor=predictor
        )

    @property
    def subject(self) -> str:
        own = self.rule.fingerprint
        return own if self.labelled else digest([own, "with no labels"])

    @property
    def form(self) -> Form:
        return "misses" if not self.study.is_alert else "table" if self.labelled else "flagged"

    @property
    def content(self) -> str:
        if self.study.strata.labelled:
            return "noisy counts of the cases in which a random true label is found, and is missed"
        if self.study.strata.divided:
            return _CONTENTS[self.form]
        return "a noisy count of the rows that the predictor misses"

    def sample(self, rows: SiteRows) -> Sample:
        if self.attended and (remark := self.study.task.remark(rows.labels)):
            warnings.warn(remark, FedcredalWarning, stacklevel=4)
        return recheck_sample(self.rule, rows, self.form, self.scorer)

    def placed(self, account: Account, table: TableKeys) -> Self:
        """The query in a release's cohort, if that release held these rows back."""
        calibrations = self._calibrations(account)
        for entry in reversed(calibrations):
            cohort = [other for other in calibrations if other.is_in(entry.cohort)]
            apart = all(e.split == entry.split and e.start >= entry.start for e in cohort)
            if not (apart and (self.cohort is None or entry.is_in(self.cohort))):
                continue
            if entry.held_digest == UNRECORDED and table.size < entry.release.rows:
                return replace(self, cohort="held back")  # Only the operator knows that they were.
            if held := _held_back(entry, account, table):
                return replace(self, cohort=entry.cohort, held=held)
        return self

    def select(self, account: Account, table: TableKeys) -> Selection:
        if self.held:
            return self.held
        calibrations = self._calibrations(account)
        if self.cohort is None or any(entry.is_in(self.cohort) for entry in calibrations):
            # Whether these are the held-back rows depends on what they hold.
            some_held = any(e.start or e.held_digest for e in calibrations)
            raise (TableConflictError if some_held else BudgetError)(
                "a recheck never runs on calibration rows, and the ledger cannot tell that these "
                "are not. Nothing was spent. Give the rows that the release held back, as they "
                "were. Or if none of these rows calibrated, name a cohort for them (--cohort)"
            )
        for entry in calibrations if self.attended else ():
            if shared := copied(table, set(entry.marks.split()), account.sketch(entry)):
                raise TableConflictError(
                    f"a recheck never runs on calibration rows, and this table has {shared} as "
                    "calibrated the predictor. Nothing was spent. Leave those rows out"
                )
        for relabelled in self._relabelled(table):
            check_cohort(account, relabelled, self.cohort)
        return Selection(Part(None, 0, table.size), table.size)

    def foresight(self, size: int) -> Foresight | None:
        """What rechecks of this size could show. Without the predictor, it is the most they could.

        A pooled site cannot then tell, and the server, which hears every site's size, does.
        """
        if self.predictor:
            sealed = {self.site: bool(self.keepers)}
            return Foresight.of(self.predictor, {self.site: size}, self.epsilon, sealed)
        if self.study.roster.pool_of(self.site):
            return None
        return Foresight(self.study, self.site, size, [self.epsilon])

    def cost(self, size: int) -> Cost:
        """What each unit pays. A recheck that could never tell anything is refused."""
        if foresight := self.foresight(size):
            foresight.check(labelled=self.labelled)
        return spendable(self.epsilon), 0.0

    def mechanism(self, sample: Sample, noise: Noise) -> Recheck:
        strata, others, cells = blocks_of(self.study, self.form)
        histogram = Histogram((strata + others) * cells, epsilon := spendable(self.epsilon))
        counts = histogram(sample.one_row_each(noise).astype(np.int64), noise).reshape(-1, cells)
        return Recheck(
            **self.heading(sample.size, noise),
            predictor=self.rule.fingerprint,
            epsilon=epsilon,
            form=self.form,
            missed=counts[:strata, 0].tolist(),
            covered=counts[:strata, 1].tolist() if cells > 1 else None,
            others=counts[strata:].tolist(),
        )

    def _relabelled(self, table: TableKeys) -> Iterator[TableKeys]:
        """An alert's table as the ledger may know it: without its labels, or with some."""
        rows, classes = table.rows, self.study.classes or ()
        if self.study.is_alert and self.labelled:
            yield replace(table, rows=replace(rows, labels=None))
        for k in range(0 if self.labelled else min(len(classes), _MOST_CLASSES_TRIED)):
            yield replace(table, rows=replace(rows, labels=np.full(len(rows), k)))

    def _calibrations(self, account: Account) -> list[LedgerEntry]:
        releases = (entry for entry in account.entries if entry.kind == "release")
        return [entry for entry in releases if entry.study in self.study.fingerprints]


def _held_back(release: LedgerEntry, account: Account, table: TableKeys) -> Selection | None:
    """The whole table, if the release held all of it back."""
    part = Part(release.split, 0, release.start)
    if release.held_digest:
        same = release.held_digest == table.digests[0]
        return Selection(part, table.size) if same else None
    if not (release.start and (split := account.split(release.split))):
        return None
    found = split.only(part).select(table, part)
    # Coarse rows can equal held-back ones by chance, so with no identifiers all must be there.
    whole = table.size == release.start or (split.people.all() and table.people.all())
    return Selection(part, table.size) if found and not found.unknown and whole else None
