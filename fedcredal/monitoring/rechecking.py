"""A site's recheck: a noisy count of a predictor's misses on rows that did not calibrate it."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, TypeAdapter

from fedcredal.errors import BudgetError, InputError, TooFewRowsError
from fedcredal.inputs.values import Fingerprint, Name, NoisyCount, RowCount, explained
from fedcredal.privacy.histogram import Histogram, noise_variance
from fedcredal.privacy.noise import Noise, OpenDPNoise
from fedcredal.schemes.scheme import spendable
from fedcredal.server.predictor import Predictor
from fedcredal.server.rule import Rule
from fedcredal.site.account import Account
from fedcredal.site.admission import site_name
from fedcredal.site.ledger import Ledger
from fedcredal.site.ledger_file import LedgerEntry
from fedcredal.site.parts import Part
from fedcredal.site.rows import SiteRows, check_model, checked_rows
from fedcredal.site.step import today
from fedcredal.study.documents import Document
from fedcredal.study.key_types import Epsilon
from fedcredal.study.study import Study

CONTENT = "a noisy count of the rows that the predictor misses"


class Recheck(Document):
    """What a site sends to `monitor`. `fedcredal.recheck` makes one.

    Attributes
    ----------
    site, predictor : str
        The site's name, and the predictor's fingerprint.
    rows : int
        The public number of rows, or of people.
    epsilon : float
    made : date or None
    cohort : str or None
    missed, covered : tuple of int
        Noisy counts, one for each listed class or group. Without those there is one count of
        misses, and `covered` is None.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 900, range(900), site="a")])
    >>> ledger = fc.Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> keys = {"site": "a", "epsilon": 1, "ledger": ledger, "cohort": "Q2"}
    >>> recheck(predictor, [0] * 500, range(500), **keys).rows
    500
    """

    kind: ClassVar[str] = "recheck"

    site: Name
    predictor: Fingerprint
    rows: RowCount
    epsilon: Annotated[float, Field(ge=1e-4)]
    simulated: bool = False
    made: date | None = None
    cohort: Name | None = None
    missed: tuple[NoisyCount, ...]
    covered: tuple[NoisyCount, ...] | None = None


def recheck(
    predictor: Predictor,
    outputs: Any,
    labels: Any,
    *,
    site: str,
    epsilon: float,
    ledger: Ledger,
    cohort: str | None = None,
    person: Any = None,
    group: Any = None,
    model: str | None = None,
) -> Recheck:
    """Count a predictor's misses on new rows, with epsilon-private noise, for `monitor`.

    Parameters
    ----------
    predictor : Predictor
    outputs, labels, person, group, model
        As for `release`. The rows are a new cohort, or those that the release held back.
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
    rows = checked_rows(predictor.study, outputs, labels, person=person, group=group)
    check_model(predictor.study, model)
    made = answer_recheck(
        question_for(predictor, site, epsilon), rows, site, ledger, cohort
    ).recheck
    assert made
    return made


@dataclass(frozen=True)
class RecheckQuestion:
    """All that a site needs to know of a predictor to recheck it."""

    rule: Rule
    epsilon: float

    def __post_init__(self) -> None:
        if not self.rule.study.scoring.labelled:
            raise InputError(f"a {self.rule.study.score!r} predictor cannot be rechecked")
        with explained("invalid epsilon"):
            TypeAdapter(Epsilon).validate_python(self.epsilon, strict=True)


@dataclass(frozen=True)
class RecheckAnswer:
    """`recheck` is None after a dry run."""

    recheck: Recheck | None
    rows: int
    cohort: str | None
    stored: bool = False


def question_for(predictor: Predictor, site: str, epsilon: float) -> RecheckQuestion:
    if site_name(site) not in predictor.sites:
        raise InputError(f"site {site!r} is not in the predictor, which promises it nothing")
    return RecheckQuestion(predictor.rule(), epsilon)


def recheck_step(
    question: RecheckQuestion, rows: SiteRows, site: str, noise: Noise, cohort: str | None = None
) -> Recheck:
    study, epsilon = question.rule.study, spendable(question.epsilon)
    covered, strata = question.rule.outcomes(rows)[0], rows.strata(study)
    if rows.broken is not None:
        covered &= ~rows.broken
    cells = (
        np.where(covered, -1, 0)
        if strata is None
        else np.where(strata < 0, -1, 2 * strata + covered)
    )
    histogram = Histogram(1 if strata is None else 2 * len(question.rule.thresholds), epsilon)
    counts = rows.counted(cells, histogram, noise)
    return Recheck(
        site=site,
        predictor=question.rule.fingerprint,
        rows=rows.size,
        epsilon=epsilon,
        simulated=noise.simulated,
        made=None if noise.simulated else today(),
        cohort=cohort,
        missed=counts[::2].tolist(),
        covered=None if strata is None else counts[1::2].tolist(),
    )


def answer_recheck(
    question: RecheckQuestion,
    rows: SiteRows,
    site: str,
    ledger: Ledger,
    cohort: str | None = None,
    *,
    dry_run: bool = False,
) -> RecheckAnswer:
    study, subject = question.rule.study, question.rule.fingerprint
    sample = rows.sample(study, question.rule.scorer)
    with ledger.account(study, rows, sample, site, cohort, write=False) as account:
        holder = _holder(account)
    _check_informative(question, rows.size, site)
    cohort = holder.cohort if holder else cohort
    with ledger.account(study, rows, sample, site, cohort, write=not dry_run) as account:
        if stored := next(account.own("recheck", {subject}), None):
            if stored.table_digest != account.table_digest:
                raise BudgetError(
                    f"site {site!r} has already rechecked this predictor on other rows of this "
                    "cohort. Nothing was spent. If these rows are all new, name another cohort"
                )
            old = Recheck.from_json(stored.release_json, "the recheck in the ledger")
            return RecheckAnswer(old, old.rows, account.cohort, stored=True)
        part = Part(holder.ordering, 0, holder.start) if holder else Part(None, 0, rows.size)
        cost, table = (spendable(question.epsilon), 0.0), holder.content_digest if holder else None
        debit = account.debit("recheck", subject, cost, part, of_table=table)
        if dry_run:
            return RecheckAnswer(None, rows.size, account.cohort)
        made = recheck_step(question, rows, account.site, OpenDPNoise(), account.cohort)
        account.record(debit, made.to_json())
    return RecheckAnswer(made, rows.size, account.cohort)


def _holder(account: Account) -> LedgerEntry | None:
    """The release that held these rows back. Other rows must be a cohort that did not calibrate."""
    study = account.study
    calibrations = [
        e for e in account.entries if e.kind == "release" and e.study in study.fingerprints
    ]
    for entry in calibrations:
        if (entry.site, entry.held_digest) == (account.site, account.content_digest):
            return entry
    if account.cohort is None or any(entry.is_in(account.cohort) for entry in calibrations):
        raise BudgetError(
            "a recheck never runs on calibration rows, and the ledger cannot tell that these are "
            "not. Nothing was spent. Give the rows that the release held back, or name the cohort "
            "of rows that are all new (--cohort)"
        )
    return None


def _check_informative(question: RecheckQuestion, rows: int, site: str) -> None:
    """A pooled site's count is added to others. A lone one must be able to show a collapse."""
    study: Study = question.rule.study
    share = (
        min((stratum.share for stratum in study.strata.listed), default=1) if study.strata else 1
    )
    noise = noise_variance(question.epsilon, cells=2 if study.strata else 1) ** 0.5
    if share * rows < (needed := 10 + 6 * noise) and not study.roster.pool_of(site):
        raise TooFewRowsError(
            f"{rows:,} {study.units} are too few for a recheck at epsilon = {question.epsilon:g}: "
            f"its noise would hide any fall in coverage. It takes {needed / share:,.0f}. Nothing "
            "was spent"
        )
