"""Whether each member is still covered, from its rechecks, and that verdict in words and tables."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from math import isnan
from typing import NamedTuple

from fedcredal.assess.course import Cohort, Course, Verdict
from fedcredal.assess.recheck import Recheck
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.errors import InputError
from fedcredal.server.aggregation import gather
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import FALSE_ALARM, Rate
from fedcredal.site.batches import Batch
from fedcredal.site.tally import Tally
from fedcredal.study.study import Study
from fedcredal.study.wording import Row, Table, counted, measure, named

STATES = ("short", "changed", "below", "unclear", "fine")
"""From the worst to the best."""
# A paragraph quotes so many figures, and leaves the rest to the table.
_MOST_QUOTED = 2


@dataclass(frozen=True)
class Monitoring:
    """The result of `monitor`, which describes the fields."""

    verdicts: tuple[Verdict, ...]
    unchecked: tuple[str, ...]
    unclear: tuple[str, ...] = ()
    false_alarm: float = FALSE_ALARM
    changed: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    study: Study | None = field(default=None, repr=False, compare=False)

    @property
    def short(self) -> tuple[str, ...]:
        """The members that have been significantly short of their target."""
        return tuple(dict.fromkeys(verdict.member for verdict in self.verdicts if verdict.short))

    def summary(self) -> str:
        """What was found, beside what was promised, and what to do next."""
        return "\n".join(paragraphs(self, self.study))


def monitor(predictor: Predictor, rechecks: Iterable[Recheck | Tally]) -> Monitoring:
    """Say whether a predictor still covers each member. It needs only public files.

    Evidence adds up over cohorts, so give all the rechecks so far. It allows for the privacy noise,
    for the calibration's own variance, and for looking again after every cohort.

    Parameters
    ----------
    predictor : Predictor
    rechecks : list of Recheck
        For each site and cohort, at most one with labels and one without. A pool's sites must use
        one name for a cohort. If any are sealed, also each keeper's tally.

    Returns
    -------
    Monitoring
        `short` names the members whose coverage has fallen, and `verdicts` holds each figure.
        `unclear` names the others at which twice the miss rate cannot be ruled out, and `unchecked`
        those that have no rechecks. `changed` names those whose latest share flagged has moved,
        and `absent` the pooled sites that their pool's latest cohort lacks. `false_alarm` is the
        chance that `short` or `changed` is ever not empty although nothing has changed.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 900, range(900), site="a")])
    >>> ledger = fc.Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> drifted = [0] * 800, range(0, 1600, 2)
    >>> new = fc.recheck(predictor, *drifted, site="a", epsilon=1, ledger=ledger, cohort="Q2")
    >>> monitor(predictor, [new]).short
    ('a',)
    """
    if not isinstance(predictor, Predictor) or isinstance(rechecks, Recheck):
        raise InputError("give a Predictor, and its rechecks as a list")
    if not (batches := gather(RecheckQuestion.of(predictor), rechecks)):
        raise InputError("there are no rechecks")
    return monitoring_of(predictor, batches)


def monitoring_of(predictor: Predictor, batches: Iterable[Batch[Recheck]]) -> Monitoring:
    """The verdicts on the counts of checked rechecks."""
    series: dict[tuple[str, bool], dict[str, list[Batch[Recheck]]]] = {}
    last: dict[str, str] = {}  # Each member's newest cohort, whenever its labels came.
    for batch in sorted(batches, key=_in_time):
        first = batch.documents[0]
        key = predictor.study.roster.member_name(first.site), first.labelled
        if not any(first.period in series.get((key[0], kind), ()) for kind in (False, True)):
            last[key[0]] = first.period
        series.setdefault(key, {}).setdefault(first.period, []).append(batch)
    verdicts: list[Verdict] = []
    latest: dict[str, list[Verdict]] = {}
    shifted: list[str] = []
    for (name, labelled), cohorts in sorted(series.items()):
        member = predictor.members[name]
        added = [Cohort.of(predictor.study, member, cohort) for cohort in cohorts.values()]
        start = min(_in_time(cohort[0]) for cohort in cohorts.values())
        others = series.get((name, not labelled), {}).values()
        before = [Cohort.of(predictor.study, member, c) for c in others if _in_time(c[0]) < start]
        course = Course(predictor, member, added, labelled, before)
        found = [course.verdicts(cohort) for cohort in range(1, len(cohorts) + 1)]
        verdicts += [verdict for cohort in found for verdict in cohort]
        # Labels come last, and settle what their cohort's share flagged cannot.
        if last[name] in cohorts:
            latest[name] = found[list(cohorts).index(last[name])]
            shifted += [name for verdict in latest[name] if verdict.shifted]
    short = {verdict.member for verdict in verdicts if verdict.short}
    return Monitoring(
        tuple(verdicts),
        unchecked=tuple(name for name in predictor.members if name not in latest),
        study=predictor.study,
        changed=tuple(dict.fromkeys(shifted)),
        absent=tuple(site for found in latest.values() for site in found[0].absent),
        unclear=tuple(n for n in latest if n not in short and any(v.unclear for v in latest[n])),
    )


def _in_time(batch: Batch[Recheck]) -> tuple[date, list[str]]:
    made = min(recheck.made or date.min for recheck in batch.documents)
    return in_time(made, batch.documents[0].period)


def in_time(made: date, cohort: str) -> tuple[date, list[str]]:
    """By the day made, and then by the cohort's name, in which Q9 comes before Q10."""
    return made, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", cohort)]


class Finding(NamedTuple):
    """One of the `STATES`: what was found and where, the figures behind it, and what to do."""

    state: str
    headline: str
    evidence: str
    advice: str = ""


def findings(result: Monitoring, study: Study | None = None) -> list[Finding]:
    """What the rechecks show, worst first. There is always at least one finding."""
    rate = measure(study) if study else "the promised rate"
    short = {_place(v): v for v in result.verdicts if v.short}.values()
    shifted = {_place(v): v for v in result.verdicts if v.shifted and v.member in result.changed}
    below = [v for v in latest(result) if _is_below(v) and v.member not in result.short]
    named_already = {*result.short, *result.changed, *result.unclear}
    waiting = [v for v in latest(result) if v.coverage is None and v.member not in named_already]
    pooled = any(v.pooled and v.member in result.unclear for v in result.verdicts)
    could_keep = pooled and study and study.private and not study.keepers
    keepers = ", and so would keepers" if could_keep else ""
    kinds = {
        Finding(
            "short",
            "The promise no longer holds at {}.",
            _quoted(_measured(v, rate) for v in short),
            "Check whether the model, its inputs or the population have changed, and then "
            "calibrate again on new rows.",
        ): result.short,
        Finding(
            "changed",
            "The share flagged has changed at {}.",
            _quoted(map(_flagged, shifted.values())),
            "Check the model's inputs, such as their units, because such a change can break the "
            "promise. If the change is real, calibrate again.",
        ): result.changed,
        Finding(
            "below",
            f"{rate.capitalize()} was measured below the promise at {{}}.",
            _quoted(_measured(v, rate) for v in below),
            "Look for a cause, and recheck soon. The whole interval is below the target, although "
            "an alarm takes more evidence.",
        ): tuple(dict.fromkeys(v.member for v in below)),
        Finding(
            "unclear",
            "The rechecks cannot show that all is well at {}.",
            "They do not rule out twice as many misses as the promise allows.",
            f"More rows with labels or a larger epsilon would help{keepers}.",
        ): result.unclear,
        Finding(
            "unclear",
            "The latest recheck at {} has no labels, so it cannot confirm the promise.",
            _quoted(map(_flagged, waiting)),
            "Recheck that cohort again when its labels have come.",
        ): tuple(dict.fromkeys(v.member for v in waiting)),
        Finding(
            "unclear",
            "No recheck has come from {}.",
            "The figures of a pool say nothing of its absent sites.",
            "Ask for the missing rechecks, under the cohort's name that the others used.",
        ): result.absent,
        Finding(
            "unclear", "Not judged, for lack of rechecks: {}.", "", "Ask for their rechecks."
        ): result.unchecked,
    }
    found = [
        kind._replace(headline=kind.headline.format(named(names)))
        for kind, names in kinds.items()
        if names
    ]
    lowest = sorted(latest(result), key=lambda v: (v.coverage or 1) - v.target)
    fine = Finding(
        "fine",
        "The rechecks agree with the promise.",
        _quoted(_measured(v, rate) for v in lowest)
        + " No member is significantly short, and none misses twice its target.",
        "Recheck the next cohort as usual.",
    )
    return found or [fine]


def paragraphs(result: Monitoring, study: Study | None = None) -> list[str]:
    """The findings as text, and how often they are false alarms."""
    found = findings(result, study)
    return [
        *(" ".join(filter(None, [f"{state.upper()}:", *text])) for state, *text in found),
        f"If nothing changes, at most {result.false_alarm:.0%} of predictors ever raise an alarm. "
        "That needs all the rechecks so far, each time.",
    ]


def latest(result: Monitoring) -> list[Verdict]:
    """Each member's last verdicts, worst first. Labels replace what was known without them."""
    labelled = {(v.member, v.cohort): v for v in result.verdicts if v.coverage is not None}
    made = {v.member: v.made or date.min for v in labelled.values()}
    last = [
        v
        for v in {series(v): v for v in result.verdicts}.values()
        if v.coverage is not None
        or v.short
        or (
            (v.member, v.cohort) not in labelled
            and (v.made or date.min) >= made.get(v.member, date.min)
        )
    ]
    return sorted(last, key=lambda v: STATES.index(state(v)))


def series(verdict: Verdict) -> tuple[str, bool]:
    """What the verdicts that follow one another in time have in common."""
    return _place(verdict), verdict.coverage is not None


def state(verdict: Verdict) -> str:
    """The worst of the `STATES` that applies."""
    unjudged = verdict.coverage is not None and verdict.p_value is None
    applies = verdict.short, verdict.shifted, _is_below(verdict), verdict.unclear or unjudged, True
    return next(name for name, holds in zip(STATES, applies, strict=True) if holds)


def rates(study: Study, verdict: Verdict) -> dict[str, Rate]:
    """The figures that are known, by name."""
    every = [
        (measure(study), _promised(verdict)),
        ("flagged", verdict.flagged),
        ("precision", verdict.precision),
        ("specificity", verdict.specificity),
    ]
    return {name: rate for name, rate in every if rate and not isnan(rate.value)}


def table(study: Study, verdicts: Sequence[Verdict]) -> Table:
    """A row for each verdict, with the promised rate first."""
    figures = [rates(study, verdict) for verdict in verdicts]
    names = list(dict.fromkeys([measure(study), *(name for known in figures for name in known)]))
    rows = [
        Row(_place(v), [known.get(name, "-") for name in names], state(v), _note(study, v))
        for v, known in zip(verdicts, figures, strict=True)
    ]
    return Table(["where", *names], rows)


def _note(study: Study, verdict: Verdict) -> str:
    facts = [
        verdict.cohort or "held back",
        f"{verdict.rows:,} {study.units}" + (" in all" if len(study.strata) > 1 else ""),
        "no labels" if verdict.coverage is None else f"promised {100 * verdict.target:g}%",
        verdict.made,
        verdict.shifted and f"share flagged has {verdict.shifted}",
        verdict.absent and f"without {counted(len(verdict.absent), 'site')}",
        verdict.undetermined >= 0.0005 and f"{verdict.undetermined:.1%} undetermined",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _promised(verdict: Verdict) -> Rate | None:
    return None if verdict.coverage is None else Rate(verdict.coverage, *verdict.interval)


def _is_below(verdict: Verdict) -> bool:
    return verdict.interval[1] < verdict.target


def _place(verdict: Verdict) -> str:
    return verdict.member + (f" ({verdict.stratum})" if verdict.stratum else "")


def _when(verdict: Verdict) -> str:
    return f"At {_place(verdict)} in {verdict.cohort or 'the held-back rows'}"


def _measured(verdict: Verdict, rate: str) -> str:
    if verdict.coverage is None:
        return _flagged(verdict)
    return (
        f"{_when(verdict)}, {rate} was measured at {_promised(verdict)}, against a promise of "
        f"{100 * verdict.target:g}%."
    )


def _flagged(verdict: Verdict) -> str:
    usual = verdict.usual_flagged
    against = f", against the usual {usual.value:.1%}" if usual else ""
    return f"{_when(verdict)}, the share flagged was {verdict.flagged}{against}."


def _quoted(sentences: Iterable[str]) -> str:
    return " ".join(list(sentences)[:_MOST_QUOTED])
