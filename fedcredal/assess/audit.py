"""Checking a predictor on a site's own new rows. The result is not private.

The proof of its verdicts is in docs/proofs/monitoring.md.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from fedcredal.assess.breakdown import Breakdown, Line, Promises
from fedcredal.assess.findings import Audit, Figure, Finding
from fedcredal.data.names import as_spelled_in, name_of
from fedcredal.errors import InputError
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import CONFIDENCE, FALSE_ALARM
from fedcredal.site.answering import looked_up
from fedcredal.site.frames import read_frame
from fedcredal.site.ledger import Ledger
from fedcredal.site.reading import Purpose
from fedcredal.site.rows import SiteRows, promised_weights
from fedcredal.site.table_keys import among, copied
from fedcredal.study.keys import MOST_SITES, checked_alpha
from fedcredal.study.study import Study
from fedcredal.study.tasks.intervals import CensoredTimes
from fedcredal.study.tasks.task import Cut
from fedcredal.study.wording import measure
from fedcredal.types import Coded, Ints

_NOT_NEW = "Coverage on them says nothing about new rows"

FALSE_PASS = (1 - CONFIDENCE) / 2
POWER = 0.8
# No number of rows tells a rate from itself, so plan for misses this far from the target's.
_LEAST_GAP = 0.1

MOST_GROUPS = 1000
_WEIGHTED = "Its figures are weighted estimates: each site counts as it did in the calibration"
_OUTSIDE = "A site that never took part gets a verdict with --outside, or in Python outside=True"


def audit(
    predictor: Predictor,
    outputs: Any,
    labels: Any = None,
    *,
    person: Any = None,
    group: Any = None,
    censored: Any = None,
    event: Any = None,
    by: Mapping[str, Any] | None = None,
    alpha: float | None = None,
    site: str | None = None,
    ledger: Ledger | None = None,
    outside: bool = False,
) -> Audit:
    """Measure coverage on labelled rows that were used neither to train nor to calibrate.

    Parameters
    ----------
    predictor : Predictor
    outputs, labels, person, group, censored, event
        As `release` takes them.
    by : dict of arrays of shape (rows,), optional
        Columns for whose values to give figures too. `by["site"]`, or else a frame's `site`
        column, says which site each row is from.
    alpha : float, optional
        A miss rate other than the study's.
    site : str, optional
        Audit this site's own rule.
    ledger : Ledger, optional
        The site's ledger, by which its calibration rows are recognised.
    outside : bool, default False
        Judge the rows with no regard to any promise, as for a site that never took part. The result
        is then `unclear` unless it has `failed` or every finding is met.

    Returns
    -------
    Audit
        `overall` and `groups` hold the figures, and `notes` what would make them mislead. `failed`
        says that coverage is low where it was promised, with false alarms in about 1% of audits.
        `findings` say whether these rows reach the target, or how many would tell, and can fail
        rows that were promised nothing. For an alert, read a figure's `sensitivity`, `flagged` and
        `precision`. For decisions, `coverage` is the share of answers that is right, and `decided`
        the share of rows that get one. None of it is private.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="absolute", private=False)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 99, range(1, 100), site="a")])
    >>> result = audit(predictor, [0] * 200, range(200))
    >>> result.overall.coverage, result.failed
    (0.455, True)
    """
    by, (study, only) = dict(by or {}), audited(predictor, site)
    purpose = Purpose(only, [name for name in by if name != "site"], private=False)
    if ledger and only:
        purpose = replace(purpose, remembered=ledger.person_column(only))
    columns = {"person": person, "group": group, "censored": censored, "event": event}
    roles = {role: values for role, values in columns.items() if values is not None}
    kept = {name if name == "site" else f"by {name}": values for name, values in by.items()}
    thresholds = () if study.task.tabular else predictor.rule(alpha, site).thresholds.tolist()
    read = read_frame(study, outputs, labels, purpose, roles | kept, thresholds=thresholds)
    result = audit_rows(predictor, read.rows, read.by, alpha, site, ledger, outside=outside)
    return replace(result, notes=(*result.notes, *read.notes))


def audited(predictor: Predictor, site: str | None) -> tuple[Study, str | None]:
    """The study to read the rows for, and the one site whose rows are read, if there is one."""
    study = predictor.study
    alone = site and predictor.member_of(site).sites == (site,)
    return study if study.sites else study.replace(sites=predictor.sites), site if alone else None


def audit_rows(
    predictor: Predictor,
    rows: SiteRows,
    columns: Mapping[str, Coded],
    alpha: float | None = None,
    site: str | None = None,
    ledger: Ledger | None = None,
    *,
    outside: bool = False,
) -> Audit:
    """`audit`, for rows that have been read, and the `columns` to give figures by."""
    study, promises = predictor.study, _promises(predictor, rows, columns, site, outside)
    levels = [level if alpha is None else checked_alpha(alpha) for level in study.strata.levels]
    rule, maybe = predictor.rule(alpha, site), None
    if isinstance(rule.task, CensoredTimes):
        maybe = rule.task.may_cover(rows.outputs, rows.labels, Cut(rule.thresholds, rows.groups))
    breakdown = Breakdown(study, rows, rule.outcomes(rows), promises, levels, maybe)
    if np.isnan(breakdown.outcomes.covered).all():
        raise InputError(f"{study.task.words.nothing}, so there is no {measure(study)} to measure")
    overall, lines = breakdown.overall(), list(breakdown.classes_and_groups())
    lines += [*breakdown.sites_and_pools(), *breakdown.strata_of_members()]
    for name, column in columns.items():
        if outside or name != "site":
            lines += breakdown.by(name, *column, promises.weights).values()
    sites = promises.rows_of_sites(site)
    if outside:
        overall, *lines = (replace(line, law=None) for line in (overall, *lines))
        sites = dict.fromkeys(entry.site for entry in ledger.entries()) if ledger else {}

    # The promised groups share one false-alarm rate with the overall figure, or else the findings.
    promised = promises.holds_overall and not outside
    tests = sum(line.law is not None for line in lines)
    each = FALSE_ALARM / (2 if tests and (overall.law or not promised) else 1)
    first = replace(overall.tested(each), promised=promised and overall.law is not None)
    figures = tuple(line.tested(each / max(tests, 1)) for line in lines)
    found = tuple(_findings(breakdown, None if outside else 0 if promised else each))
    reused = _reuse(predictor, rows, sites, ledger)
    notes = [reused, study.task.remark(rows.labels), *(() if outside else _of_pools(promises))]
    said = tuple(filter(None, [*notes, *_missed(study, figures)]))
    return Audit(first.target, first, figures, bool(reused), said, found, promised, outside)


def _promises(
    predictor: Predictor,
    rows: SiteRows,
    columns: Mapping[str, Coded],
    site: str | None,
    outside: bool,
) -> Promises:
    for name, (values, _) in columns.items():
        if len(values) > (most := MOST_SITES if name == "site" else MOST_GROUPS):
            raise InputError(f"{name!r} has more than {most:,} values. Group them into bands")
    names, codes = columns.get("site", ([], None))
    names = as_spelled_in([*predictor.sites, *predictor.study.roster.sites], names)
    if outside:
        names, codes = [], None
    predictor.check_sites(map(name_of, names), site, f"Or mend the spelling. {_OUTSIDE}")
    members = list(predictor.members.values()) if site is None else [predictor.member_of(site)]
    weights = promised_weights(predictor.study.task, rows)
    return Promises(predictor, members, names, codes, weights, rows.people)


def _of_pools(promises: Promises) -> Iterator[str]:
    for k in promises.present:
        if (member := promises.members[k]).pooled:
            advice = (
                _WEIGHTED if promises.holds_for(k) else "To judge it, audit rows of all its sites"
            )
            yield (
                f"The promise of {member.title} is for its rows together: single sites are NOT "
                f"covered. {advice}."
            )


def _missed(study: Study, figures: Iterable[Figure]) -> Iterator[str]:
    for figure in figures:
        missed = 1 - figure.interval[1] > 2 * (1 - figure.target)
        if figure.by == "class" and missed and not study.per_class:
            yield (
                f"Class {figure.group!r} is being missed: only {figure.coverage:.1%} of its rows "
                "are covered. This study promises coverage over all classes together. One with "
                f'per_class = {{ "{figure.group}" = {study.alpha:g} }} would promise it.'
            )


def _reuse(
    predictor: Predictor,
    rows: SiteRows,
    sites: dict[str, Ints | None],
    ledger: Ledger | None,
) -> str | None:
    """A warning if the audited rows seem to have calibrated the predictor.

    `sites` has the rows of each site that may be among them; None for all the rows.
    """
    study = predictor.study
    entries = [entry for entry in ledger.entries() if entry.kind == "release"] if ledger else []
    for release in (release for release in predictor.releases if release.site in sites):
        audited_rows = rows.take(sites[release.site])
        made = [e for e in entries if e.site == release.site and e.release == release]
        if ledger and made and made[0].digest:  # Format 1 kept nothing to know the rows by.
            # Identifiers are a site's own, so they count only if the rows are surely its.
            sure = sites[release.site] is not None or len({e.site for e in entries} & {*sites}) == 1
            with ledger.opened(write=False) as file:
                account, table = looked_up(file, study, release.site, audited_rows)
                shared = copied(table, set(made[0].marks.split()), account.sketch(made[0]))
                if sure and (count := among(table.named, account.people_used(made[0])).sum()):
                    shared = shared or f"{count:,} of the same people"
            if shared:
                return (
                    f"This table has {shared} as site {release.site!r} calibrated on. {_NOT_NEW}."
                )
        elif release.rows == audited_rows.size:
            return (
                f"These are as many as the calibration rows of site {release.site!r}, so they are "
                f"probably the same rows. {_NOT_NEW}."
            )
    return None


def _findings(breakdown: Breakdown, significance: float | None) -> Iterator[Finding]:
    """A verdict on the rows in each stratum, except for groups that the site does not have.

    With a `significance`, a finding fails only if it is that low allowing for calibration variance.
    """
    study, rows, levels = breakdown.study, breakdown.rows, breakdown.levels
    seen = breakdown.strata()
    groups = np.arange(len(levels)) * len(study.groups or [None]) // len(levels)
    present = np.isin(groups, groups if rows.groups is None else rows.groups)
    judged = np.flatnonzero(present if present.any() else ~present).tolist()
    for k in judged:
        name = study.strata.listed[k].name or None
        found = _finding(name, seen.get(k), levels[k], FALSE_ALARM / len(judged), len(rows))
        if found.fails and significance is not None:
            fails = significance > 0 and seen[k].tested(significance / len(judged)).low
            found = replace(found, fails=fails)
        yield found


def _finding(
    stratum: str | None, line: Line | None, alpha: float, false_alarm: float, rows: int
) -> Finding:
    """One stratum's verdict. The rule is taken as fixed, so its misses are binomial."""
    from scipy.stats import binom

    found = Finding(stratum, 0, None, (0.0, 1.0), round(1 - alpha, 12), "unclear")
    cases, rate = 0, alpha / 2
    if line:
        cases, coverage = line.cases, line.card.rate("coverage")
        rate = 1 - coverage.value
        found = replace(found, cases=cases, coverage=coverage.value, interval=coverage[1:])
        if coverage.low >= 1 - alpha:
            return replace(found, verdict="met")
        if binom.sf(line.misses - 1, cases, alpha) <= false_alarm:
            return replace(found, verdict="low", fails=True)
    gap = _LEAST_GAP * min(alpha, 1 - alpha)
    rate = min(rate, alpha - gap) if rate <= alpha + 1e-12 else max(rate, alpha + gap)
    needed = _cases_needed(cases, rate, alpha, false_alarm)
    in_rows = ceil(needed * rows / cases) if cases else None
    return replace(found, assumed=1 - rate, cases_needed=needed, rows_needed=in_rows)


def _cases_needed(cases: int, rate: float, alpha: float, false_alarm: float) -> int:
    """How many cases, above `cases`, give a verdict with chance POWER at a true miss `rate`."""
    from scipy.stats import binom

    sizes = np.unique(np.ceil((cases + 1) * 1.02 ** np.arange(50)))
    while True:
        if rate < alpha:
            chances = binom.cdf(binom.ppf(FALSE_PASS, sizes, alpha) - 1, sizes, rate)
        else:
            chances = binom.sf(binom.isf(false_alarm, sizes, alpha), sizes, rate)
        if (enough := chances >= POWER).any() or sizes[0] > 1e12:
            return int(sizes[enough.argmax()])
        sizes = np.ceil(sizes[-1] * 1.02 ** np.arange(1, 51))
