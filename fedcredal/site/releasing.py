"""Answering a study: the stored release, or a new one that is paid for."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedcredal.errors import BudgetError, FedcredalWarning, InputError, TooFewRowsError
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.site.account import Account
from fedcredal.site.admission import admitted, missing_guess, site_name
from fedcredal.site.feasibility import forecast_for, least_rows
from fedcredal.site.ledger import Ledger, answer_among
from fedcredal.site.ledger_file import LedgerEntry
from fedcredal.site.parts import Part, held_count
from fedcredal.site.rows import SiteRows, check_model, checked_rows
from fedcredal.site.step import site_step
from fedcredal.study.release import Release
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study
from fedcredal.types import Bools


def release(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    site: str,
    person: Any = None,
    group: Any = None,
    scorer: Scorer | None = None,
    ledger: Ledger | None = None,
    cohort: str | None = None,
    model: str | None = None,
    allow_non_private: bool = False,
) -> Release:
    """Make a site's release. It is (epsilon, delta)-private when one row or person is replaced.

    Parameters
    ----------
    study : Study
    outputs : array or frame of shape (rows, classes), (rows, outputs) or (rows,)
        The model's, on rows that it was not trained on. A frame's columns are matched by name.
        With two classes, one probability is enough: a 1-D array holds the second class's.
    labels : array of shape (rows,)
        The study's classes, or numbers.
    site : str
    person, group : array of shape (rows,), optional
        Whose each row is, if the study's unit is "person"; and its group, if it lists `groups`.
    scorer : callable, optional
        The function behind a custom score or an embedding.
    ledger : Ledger, optional
        With one, a study is answered and paid for once. With none, every call draws fresh noise,
        and so spends the budget again.
    cohort : str, optional
        A name for rows that are all new, such as "2027-Q1". Each cohort has a budget of its own.
    model : str, optional
        The model that gave the outputs. A study for another model is refused.
    allow_non_private : bool
        Needed to answer `private = false` in a study that came from a file.

    Returns
    -------
    Release
        The one thing to send to the server.

    Examples
    --------
    >>> study = Study(score="absolute", private=False)
    >>> release(study, [0] * 9, range(1, 10), site="north").contour([9, 9.5]).tolist()
    [0.2, 0.1]
    """
    rows, site = checked_rows(study, outputs, labels, person=person, group=group), site_name(site)
    check_model(study, model)
    allowed = ledger.allow_non_private if ledger else not study.is_received
    check_private(study, allowed or allow_non_private)
    if ledger:
        answer = answer_study(study, rows, site, ledger, cohort=cohort, scorer=scorer).unchanged()
        made, size = answer.release, answer.rows
    else:
        _survey_of(study, site, [])
        made = site_step(study, rows.sample(study, scorer), site, OpenDPNoise(), cohort)
        size = made.rows
    for caution in cautions(study, site, size):
        warnings.warn(caution, FedcredalWarning, stacklevel=2)
    assert made
    return made


@dataclass(frozen=True)
class Answer:
    """`release` is None after a dry run. `stored`: it was made before. `changed`: from other rows.

    Only the operator may learn those two.
    """

    release: Release | None
    rows: int
    epsilon: float | None
    delta: float | None
    held: Bools | None = None
    stored: bool = False
    changed: bool = False

    def unchanged(self) -> "Answer":
        if self.changed and self.release:
            raise BudgetError(
                f"site {self.release.site!r} has already answered this study, from other rows: the "
                "table, or the share held back, has changed. Nothing was spent. Send the stored "
                "release (`fedcredal ledger --export FOLDER`), name a new cohort if the rows are "
                "all new (--cohort), or agree on a new study with another `name`"
            )
        return self


def answer_study(
    study: Study,
    rows: SiteRows,
    site: str,
    ledger: Ledger,
    *,
    cohort: str | None = None,
    scorer: Scorer | None = None,
    hold_back: float | None = None,
    dry_run: bool = False,
    keep: Callable[[Bools], None] = lambda held: None,
) -> Answer:
    """One transaction. `keep` is given the held-back rows first, so that they cannot be lost."""
    sample = rows.sample(study, scorer)
    if not dry_run and not ledger.path.exists():  # A refusal should not start a ledger.
        with ledger.account(study, rows, sample, site, write=False) as account:
            _answer(account, hold_back, keep, dry_run=True)
    with ledger.account(study, rows, sample, site, cohort, write=not dry_run) as account:
        return _answer(account, hold_back, keep, dry_run=dry_run)


def _answer(
    account: Account, hold_back: float | None, keep: Callable[[Bools], None], *, dry_run: bool
) -> Answer:
    study, size = account.study, account.rows.size
    entry = answer_among(account.entries, study, account.site, account.cohort)
    part = _calibration_part(account, entry, hold_back)
    places = account.places(part.order)
    used = part.holds(places)
    held = Part(part.order, 0, part.start).holds(places) if part.start else None
    if entry:
        old = entry.release
        changed = entry.rows_digest != account.scores_digest(used)
        if held is not None and not (changed or dry_run):
            keep(held)
        return Answer(old, old.rows, old.epsilon, old.delta, held, True, changed)
    try:
        method = admitted(study, part.size, account.site)
    except TooFewRowsError as error:
        spared = f" (that is after holding back or surveying some of {size:,})"
        raise TooFewRowsError(f"{error}{spared * (part.size < size)}") from None
    cost = method.epsilon, method.delta
    debit = account.debit("release", study.fingerprint, cost, part, used, held)
    if dry_run:
        return Answer(None, part.size, *cost, held)
    if held is not None:
        keep(held)
    made = site_step(study, account.sample.take(used), account.site, OpenDPNoise(), account.cohort)
    account.record(debit, made.to_json())
    return Answer(made, part.size, *cost, held)


def check_private(study: Study, allowed: bool) -> None:
    """Refuse a study that is not private, unless the site itself has allowed that."""
    if not study.private and not allowed:
        raise BudgetError(
            "the study says `private = false`, so the release would hold exact scores of this "
            "site's rows. If you mean that, give --allow-non-private (in Python, "
            "allow_non_private=True)"
        )


def cautions(study: Study, site: str, rows: int) -> list[str]:
    """What the operator should know of a release that is allowed."""
    found = [f"the study should give {guess}" for guess in [missing_guess(study)] if guess]
    if study.roster.pool_of(site):
        return found
    forecast = forecast_for(study.scheme, study.roster.size(site, rows))
    if forecast and not forecast.useful:
        found.append("with so few rows, privacy widens the region a lot. `plan` shows what helps")
    elif not (forecast or study.private or study.strata):
        found.append(
            f"site {site!r} has {rows} {study.units}, so its region is unbounded: "
            f"{least_rows(study.scheme, None)} {study.units} are needed for alpha = {study.alpha:g}"
        )
    return found


def _calibration_part(account: Account, answered: LedgerEntry | None, share: float | None) -> Part:
    """The rows that are neither held back nor surveyed."""
    study, size = account.study, account.rows.size
    held = held_count(size, share or 0.0)
    if share is not None and not held:
        raise InputError(f"a share of {share:g} holds back none of {size:,} {study.units}")
    if answered:
        order = answered.ordering or (answered.study if held else None)
        surveyed = any(survey.ordering == order for survey in account.own("survey"))
        stop = answered.stop if surveyed and held < min(answered.stop, size) else size
        return Part(order, held, stop)
    if not (survey := _survey_of(study, account.site, list(account.own("survey")))):
        return Part(study.fingerprint if held else None, held, size)
    if survey.content_digest != account.content_digest:
        raise BudgetError(
            f"the table has changed since site {account.site!r} was surveyed, so the surveyed rows "
            "cannot be kept out of the calibration. Nothing was spent. Use the table as it was"
        )
    if held >= survey.start:
        raise InputError(f"a share of {share:g} holds back all the rows that were not surveyed")
    return Part(survey.ordering, held, survey.start)


def _survey_of(study: Study, site: str, surveys: list[LedgerEntry]) -> LedgerEntry | None:
    """Rows that were surveyed for a model never calibrate it, under any study."""
    survey = next((entry for entry in surveys if entry.model == study.model), None)
    if not survey and site in (study.surveyed or ()):
        raise BudgetError(
            f"the study's shape was learned from a survey of site {site!r}, whose rows must not "
            "calibrate it. Give the ledger and the cohort of that survey. If the rows are all new, "
            "take the site out of the study's `surveyed`"
        )
    return survey
