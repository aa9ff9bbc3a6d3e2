"""A site's recheck: a noisy count of a predictor's misses on rows that did not calibrate it."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PrivateAttr, Strict

from fedcredal.assess.foresight import Foresight
from fedcredal.assess.recheck import MOST_WEIGHT, Form, Recheck, blocks_of, form_of, weighted_as
from fedcredal.data.values import RowCount, digest, explained
from fedcredal.errors import (
    BudgetError,
    FedcredalWarning,
    InputError,
    TableConflictError,
)
from fedcredal.privacy.noise import Histogram, Noise, OpenDPNoise, uniform
from fedcredal.server.predictor import Predictor
from fedcredal.server.rule import Rule
from fedcredal.site.admission import site_name
from fedcredal.site.answering import answer, check_cohort
from fedcredal.site.frames import checked_rows
from fedcredal.site.ledger import Account, Ledger
from fedcredal.site.ledger_file import LedgerEntry
from fedcredal.site.parts import Part, Selection
from fedcredal.site.question import Cost, Question
from fedcredal.site.roles import check_model
from fedcredal.site.rows import Sample, SiteRows, pick_chances
from fedcredal.site.table_keys import TableKeys, copied
from fedcredal.stored.migrations import UNRECORDED
from fedcredal.study.keys import Epsilon
from fedcredal.study.schemes.scheme import spendable
from fedcredal.study.tasks.intervals import CensoredTimes
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.study.tasks.task import Cut
from fedcredal.types import Floats

_MOST_CLASSES_TRIED = 20
# The weight of a cohort as large as its site's calibration. Rounding it then hardly matters.
_UNIT_WEIGHT = 1000
_CONTENTS = {
    "censored": "noisy counts of the rows that are missed, covered, or censored too early to tell",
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
    question = RecheckQuestion.of(predictor, epsilon, labelled).at(
        site, cohort, own_noise=own_noise
    )
    made = answer(question, rows, ledger).document
    assert made
    return made


class RecheckQuestion(Question[Recheck]):
    """Asks for a noisy count of a rule's misses. Its fields are all that a site needs of the rule.

    A threshold of None is unbounded. Unless it is `labelled`, it counts only the rows flagged.
    Sites that seal their counts for keepers weight them by their `calibration_rows`.
    """

    thresholds: tuple[float | None, ...]
    keeps_likeliest: bool = False
    epsilon: Annotated[Epsilon, Strict()]
    labelled: bool = True
    calibration_rows: dict[str, RowCount] = Field(default_factory=dict)

    kind = "recheck"
    document = Recheck
    _predictor: Predictor | None = PrivateAttr(None)
    _held: Selection | None = PrivateAttr(None)  # If a release held these rows back.

    def __init__(self, **keys: Any) -> None:
        with explained("invalid recheck"):
            super().__init__(**keys)
        if not (self.labelled or self.study.is_alert):
            raise InputError("only an alert can be rechecked with no labels, by the share it flags")
        if not self.study.scoring.labelled:
            raise InputError(f"a {self.study.score!r} predictor cannot be rechecked")
        if len(self.thresholds) != len(self.study.strata):
            raise InputError("the thresholds do not fit the study")

    @classmethod
    def of(cls, predictor: Predictor, epsilon: float = 1.0, labelled: bool = True) -> Self:
        """The question about a predictor's rule. When answers are checked, `epsilon` is unused."""
        rule = predictor.rule()
        thresholds = [None if t == np.inf else t for t in rule.thresholds.tolist()]
        keys = {"thresholds": thresholds, "keeps_likeliest": rule.keeps_likeliest}
        rows = {r.site: r.rows for r in predictor.releases if rule.study.keepers and r.rows}
        question = cls(
            study=rule.study, epsilon=epsilon, labelled=labelled, calibration_rows=rows, **keys
        )
        question._predictor = predictor
        return question

    def at(self, site: str, cohort: str | None = None, **settings: Any) -> Self:
        if predictor := self._predictor:
            if site_name(site) not in predictor.sites:
                raise InputError(
                    f"site {site!r} is not in the predictor, which promises it nothing"
                )
            settings["scorer"] = predictor.scorer
        return super().at(site, cohort, **settings)

    @property
    def rule(self) -> Rule:
        thresholds = np.array([np.inf if t is None else t for t in self.thresholds])
        return Rule(self.study, thresholds, self.keeps_likeliest)

    @property
    def reads_labels(self) -> bool:
        return self.labelled

    @cached_property
    def subjects(self) -> Collection[str]:
        """A document names the predictor, whether or not its rows had labels."""
        return {self.rule.fingerprint}

    def fits(self, document: Recheck) -> bool:
        takes_part = not self._predictor or document.site in self._sites
        return takes_part and document.fits(self.study)

    @cached_property
    def _sites(self) -> frozenset[str]:
        return frozenset(self._predictor.sites if self._predictor else ())

    @property
    def subject(self) -> str:
        predictor = self.rule.fingerprint
        return predictor if self.labelled else digest([predictor, "with no labels"])

    @property
    def form(self) -> Form:
        return form_of(self.study, self.labelled)

    @property
    def content(self) -> str:
        if counted := self.study.task.words.rechecked:
            return f"noisy counts of {counted}"
        if self.study.strata.divided or self.study.horizon:
            return _CONTENTS[self.form]
        return "a noisy count of the rows that the predictor misses"

    def sample(self, rows: SiteRows) -> Sample:
        if self.to.from_operator and (remark := self.study.task.remark(rows.labels)):
            warnings.warn(remark, FedcredalWarning, stacklevel=4)
        return recheck_sample(self.rule, rows, self.form, self.to.scorer)

    def placed(self, account: Account, table: TableKeys) -> Self:
        """The question in a release's cohort, if that release held these rows back."""
        calibrations = self._calibrations(account)
        for entry in reversed(calibrations):
            cohort = [other for other in calibrations if other.is_in(entry.cohort)]
            apart = all(e.split == entry.split and e.start >= entry.start for e in cohort)
            if not (apart and (self.cohort is None or entry.is_in(self.cohort))):
                continue
            if entry.held_digest == UNRECORDED and table.size < entry.release.rows:
                return self.changed(cohort="held back")  # Only the operator knows that they were.
            if held := _held_back(entry, account, table):
                placed = self.changed(cohort=entry.cohort)
                placed._held = held
                return placed
        return self

    def select(self, account: Account, table: TableKeys) -> Selection:
        if self._held:
            return self._held
        calibrations = self._calibrations(account)
        if self.cohort is None or any(entry.is_in(self.cohort) for entry in calibrations):
            # Whether these are the held-back rows depends on what they hold.
            some_held = any(e.start or e.held_digest for e in calibrations)
            raise (TableConflictError if some_held else BudgetError)(
                "a recheck never runs on calibration rows, and the ledger cannot tell that these "
                "are not. Nothing was spent. Give the rows that the release held back, as they "
                "were. Or if none of these rows calibrated, name a cohort for them (--cohort)"
            )
        for entry in calibrations if self.to.from_operator else ():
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

        A pooled site cannot judge without the predictor. The server hears all sizes, and does.
        """
        if self._predictor:
            sealed = {self.site: bool(self.keepers)}
            return Foresight.of(self._predictor, {self.site: size}, self.epsilon, sealed)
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
        calibrated = self.calibration_rows.get(self.site, 0)
        weight = _UNIT_WEIGHT * calibrated / weighted_as(sample.size, calibrated)
        return Recheck(
            **self.heading(sample.size, noise),
            predictor=self.rule.fingerprint,
            epsilon=epsilon,
            form=self.form,
            missed=counts[:strata, 0].tolist(),
            covered=counts[:strata, 1].tolist() if self.study.strata.divided else None,
            undetermined=counts[:, -1].tolist() if self.form == "censored" else (),
            weight=min(max(round(weight), 1), MOST_WEIGHT) if self.keepers else 1,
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


def recheck_sample(rule: Rule, rows: SiteRows, form: Form, scorer: Scorer | None) -> Sample:
    """Each row's cell, or -1. A row whose outputs are invalid is missed, and not flagged."""
    study, labelled = rule.study, form != "flagged"
    if not labelled:  # Whether a row is flagged does not depend on its label.
        rows = replace(rows, labels=np.zeros(len(rows), dtype=np.int64))
    elif scorer:  # It must pass on the rows' own labels, as for a release, and only on those.
        rows.sample(study, scorer)
    with np.errstate(all="ignore"):
        outcomes = replace(rule, scorer=scorer and _finite(scorer)).outcomes(rows)
        maybe = np.zeros(len(rows), dtype=bool)
        if isinstance(task := study.task, CensoredTimes):
            maybe = task.may_cover(rows.outputs, rows.labels, Cut(rule.thresholds, rows.groups))
    covered: Any = outcomes.covered
    if study.task.drawn:  # A row is covered with a chance of 1 less its loss.
        covered = covered > uniform(OpenDPNoise(), len(covered))
    sound = np.ones(len(rows), dtype=bool) if rows.invalid is None else ~rows.invalid
    if not study.strata.divided:
        return Sample(np.where(covered & sound, -1.0, maybe & sound), rows.people)
    strata = outcomes.strata_or(rows.strata(study)) if labelled else np.full(len(rows), -1)
    within = np.where(covered == 1, 1, 2 * maybe) * sound
    cells = np.where(strata < 0, -1.0, blocks_of(study, form)[2] * strata + within)
    if outcomes.flagged is not None:
        groups = np.zeros(len(rows)) if rows.groups is None else rows.groups
        beside = 2 * (blocks_of(study, form)[0] + groups) + (outcomes.flagged & sound)
        cells = np.where((strata < 0) & (groups >= 0), beside, cells)
    return Sample(cells, rows.people, pick_chances(study.task, rows) if labelled else None)


def _finite(scorer: Scorer) -> Scorer:
    """The function with the worst score in place of NaN, which a server's thresholds can cause."""

    def finite(*arguments: Any) -> Floats:
        values = np.array(scorer(*arguments), dtype=float)
        return np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300)

    return finite
