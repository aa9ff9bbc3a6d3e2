"""A site's release: its contour, from the rows that are neither surveyed nor held back."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fedcredal.errors import BudgetError, FedcredalWarning, InputError, TableConflictError
from fedcredal.privacy.noise import Noise
from fedcredal.site.admission import admitted, forecast_for, least_rows, missing_guess
from fedcredal.site.answering import answer
from fedcredal.site.frames import checked_rows
from fedcredal.site.ledger import Account, Ledger
from fedcredal.site.ledger_file import LedgerEntry
from fedcredal.site.parts import MOST_LOST, Part, Selection, Split, held_count
from fedcredal.site.preview import log_preview, preview
from fedcredal.site.question import Cost, Question
from fedcredal.site.roles import check_model
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.site.table_keys import TableKeys
from fedcredal.study.release import Release
from fedcredal.study.schemes.scheme import SealedBody
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.types import Bools


def release(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    site: str,
    person: Any = None,
    group: Any = None,
    censored: Any = None,
    event: Any = None,
    scorer: Scorer | None = None,
    ledger: Ledger | None = None,
    cohort: str | None = None,
    model: str | None = None,
    allow_non_private: bool = False,
    own_noise: bool = False,
) -> Release:
    """Make a site's release. It is (epsilon, delta)-private when one row or person is replaced.

    Before it spends, the site previews its own exact rule, and refuses one that is clearly useless.
    The rule's size is logged at the level INFO on the logger "fedcredal.site". It is not private.

    Parameters
    ----------
    study : Study
    outputs : array or frame of shape (rows, classes), (rows, outputs) or (rows,)
        The model's, on rows that it was not trained on. A frame's columns are matched by name.
        With two classes, one probability is enough: a 1-D array holds the second class's.
    labels : array of shape (rows,)
        The study's classes, or numbers. With `targets` or `recall`, in the outputs' shape. Masks
        may be iterables of cases, or `outputs` alone may give pairs (outputs, mask).
    site : str
    person, group : array of shape (rows,), optional
        Whose each row is, and its group if the study lists `groups`. `person` may also be the
        header of a frame's column, or "-" to say that none names people.
    censored, event : array of shape (rows,), optional
        With a `horizon`: true where the time is only a lower bound, or for `event`, where it was
        seen. Give one of the two.
    scorer : callable, optional
        The function behind a custom score, a loss or an embedding.
    ledger : Ledger, optional
        With one, a study is answered and paid for once. With none, every call draws fresh noise,
        and so spends the budget again.
    cohort : str, optional
        A name for rows that are all new, such as "2027-Q1". People who return in them pay again,
        which the ledger adds up if the rows have identifiers.
    model : str, optional
        The model that gave the outputs. A study for another model is refused.
    allow_non_private : bool
        Needed to answer `private = false` in a study that came from a file.
    own_noise : bool
        For a pooled site that trusts none of the study's `keepers`: add its noise here.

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
    columns = {"person": person, "group": group, "censored": censored, "event": event}
    remembered = ledger.person_column(site) if ledger else None
    rows = checked_rows(study, outputs, labels, site=site, **columns, remembered=remembered)
    question = ReleaseQuestion(study=study).at(site, cohort, scorer=scorer, own_noise=own_noise)
    check_model(study, model)
    allowed = ledger.allow_non_private if ledger else not study.is_received
    check_private(study, allowed or allow_non_private)
    result = answer(question, rows, ledger)
    log_preview(study, question.site, rows, result.preview)
    remarks = filter(None, [study.task.remark(rows.labels)])
    for caution in (*result.notes(), *remarks, *cautions(study, question.site, result.size)):
        warnings.warn(caution, FedcredalWarning, stacklevel=2)
    assert result.document
    return result.document


class ReleaseQuestion(Question[Release]):
    """Asks for a site's contour. A lone site answers with a ladder, a pooled one with counts."""

    kind = "release"
    document = Release

    @property
    def subjects(self) -> Collection[str]:
        return self.study.fingerprints

    def fits(self, document: Release) -> bool:
        study, scheme = self.study, self.study.scheme_at(document.site)
        if (document.guarantee == "pooled") != (scheme.guarantee == "pooled"):
            now = "in a pool" if scheme.guarantee == "pooled" else "covered alone"
            raise InputError(
                f"the release of site {document.site!r} was not made for a site that is {now}, as "
                "this study has it. Put the site back where it was, or have it answer again, which "
                "it pays for"
            )
        stated = (document.score, document.guarantee, document.unit, document.private)
        expected = (study.score, scheme.guarantee, study.unit, study.private)
        body, sealed = document.body, document.sealed
        as_sealed = (
            sealed and body.takes(sealed.shape) if isinstance(body, SealedBody) else not sealed
        )
        return stated == expected and scheme.fits(body) and bool(as_sealed)

    @property
    def content(self) -> str:
        content, strata = self.study.scheme_at(self.site).content, self.study.strata
        if strata.by_answer:
            return f"{content}, for each listed group" if strata.groups else content
        return f"{content}, for each listed class or group" if strata.noun else content

    @property
    def blank(self) -> Any:
        """The worst score, in no stratum."""
        return (np.inf, -1) if self.study.strata.divided else np.inf

    def sample(self, rows: SiteRows) -> Sample:
        if self.to.from_operator:
            self.study.task_with(self.to.scorer).check_function(rows.outputs, rows.labels)
        return rows.sample(self.study, self.to.scorer)

    def preview(self, rows: SiteRows) -> str | None:
        return (
            preview(self.study, self.site, rows, self.to.scorer) if self.to.from_operator else None
        )

    def select(self, account: Account, table: TableKeys) -> Selection:
        """The units that calibrate. Rows surveyed for a model never do, under any study."""
        self._check_pool_is_new(account)
        held, shaped = self._held(table.size), self.site in (self.study.surveyed or ())
        remedy = None
        if survey := survey_of(self, account):
            if held >= survey.start:
                raise InputError(f"{self.to.hold_back:g} holds back all that was not surveyed")
            try:
                return part_of(survey, self, account, table, held)
            except TableConflictError:
                if shaped:
                    raise
                remedy = "Or use the table exactly as it was surveyed, which costs nothing more"
        elif shaped:
            raise BudgetError(
                f"the study's shape was learned from a survey of site {self.site!r}, whose rows "
                "must not calibrate it. Give the ledger and the cohort of that survey. If the rows "
                "are all new, take the site out of the study's `surveyed`"
            )
        if not held:
            return Selection(Part(None, 0, table.size), table.size, remedy=remedy)
        split, back = Split.draw(table), Part(Split.new_name(), 0, held)
        chosen = split.chosen(Part(back.split, held, table.size))
        return replace(chosen, held=back.holds(split.places), drawn=split.only(back), remedy=remedy)

    def cost(self, size: int) -> Cost:
        method = admitted(self.study, size, self.site)
        return method.epsilon, method.delta

    def mechanism(self, sample: Sample, noise: Noise) -> Release:
        study, method = self.study, admitted(self.study, sample.size, self.site)
        return Release(
            **self.heading(sample.size, noise),
            study=study.fingerprint,
            score=study.score,
            guarantee=study.scheme_at(self.site).guarantee,
            unit=study.unit,
            epsilon=method.epsilon,
            delta=method.delta,
            body=method.draw(sample.one_row_each(noise), noise),
        )

    def stored_in(self, entries: Iterable[LedgerEntry]) -> LedgerEntry | None:
        """The entry that answered it before. A site that joins or leaves a pool answers again."""
        earlier = self.earlier(entries, "release", self.subjects)
        scheme = self.study.scheme_at(self.site)
        return next((entry for entry in earlier if scheme.fits(entry.release.body)), None)

    def held_again(self, entry: LedgerEntry, account: Account, table: TableKeys) -> Bools | None:
        back = Part(entry.split, 0, entry.start)
        split = account.split(entry.split) if entry.start else None
        found = split and split.only(back).select(table, back)
        other_share = entry.knows_share and entry.start != self._held(table.size)
        if other_share or (found and found.blanks > MOST_LOST * found.size):
            raise BudgetError(
                f"site {self.site!r} has already made this release, and the rows that it held back "
                "have changed, or their share has. Nothing was spent. Give the table and "
                "--hold-back as they were, or send the stored one (`fedcredal ledger --export DIR`)"
            )
        return table.rows_of(found.used) if found and found.used is not None else None

    def _check_pool_is_new(self, account: Account) -> None:
        """Keepers never take one site out of a sum, so its second release could not be used."""
        pools = {*self.study.roster.pools, self.study.roster.open_pool}
        for entry in account.entries if self.to.from_operator and self.study.keepers else ():
            ours = (entry.kind, entry.site) == ("release", self.site)
            sealed = ours and entry.study in self.subjects and entry.release.sealed
            if sealed and sealed.pool in pools:
                raise BudgetError(
                    f"site {self.site!r} has already sealed a release of this study for the pool "
                    f"{sealed.pool!r}, and keepers cannot replace one site in a tally. Nothing was "
                    "spent. A pool with keepers calibrates again as a whole, and each of its sites "
                    "pays: give the study another `name`, for which every site pays. Only if EVERY "
                    "site of the pool has a new cohort, rename the pool in `pools` instead, "
                    "which spares the sites outside it"
                )

    def _held(self, size: int) -> int:
        held = held_count(size, self.to.hold_back or 0.0)
        if self.to.hold_back is not None and not held:
            raise InputError(
                f"a share of {self.to.hold_back:g} holds back none of {size:,} {self.study.units}"
            )
        return held


def survey_of(question: Question[Any], account: Account) -> LedgerEntry | None:
    """The site's survey of this cohort, for the question's model."""
    surveys = question.earlier(account.entries, "survey")
    return next((entry for entry in reversed(surveys) if entry.model == question.study.model), None)


def part_of(
    survey: LedgerEntry,
    question: Question[Any],
    account: Account,
    table: TableKeys,
    held: int | None,
) -> Selection:
    """Find a part of a surveyed table again, or refuse a table that has changed too much.

    If `held` is None, the part is the units that were surveyed. Otherwise it is those that
    calibrate, after so many are held back.
    """
    name, size, drawn = survey.split, survey.stop - survey.start, None
    if not (split := account.split(name)):
        # Format 2 recorded the surveyed units alone. The others get their places now.
        split = drawn = Split.around(table, account.people(survey), account.sketch(survey), size)
        if any(e.split == name and e.kind == "release" for e in account.entries):
            name = Split.new_name()
    if split:
        first = len(split.places) - size
        part = Part(name, first, len(split.places)) if held is None else Part(name, held, first)
        selection = split.select(table, part)
        # Each lost unit takes the worst score. A server must not move the limit, through alpha.
        limit = min(MOST_LOST, question.study.alpha / 5) if question.to.from_operator else MOST_LOST
        if selection and selection.blanks <= limit * selection.size:
            ends = (survey.start, survey.stop) if held is None else (held, survey.start)
            back = selection.held if held else None
            return replace(selection, part=Part(name, *ends), held=back, drawn=drawn)
    raise TableConflictError(
        f"the table has changed since site {question.site!r} was surveyed, so the surveyed rows "
        "cannot be told from the rest. Nothing was spent. Use the table as it was, in any order: "
        "a row is found by its identifier, its label and its outputs, to the last digit. "
        "Or release for a study whose shape, if any, was refined without this site's survey: all "
        "the rows then calibrate, and pay for both (--budget)"
    )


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
    elif not (forecast or study.private or study.strata.divided):
        found.append(
            f"site {site!r} has {rows} {study.units}, so its region is unbounded: "
            f"{least_rows(study.scheme, None)} {study.units} are needed for alpha = {study.alpha:g}"
        )
    return found
