"""Each member's coverage from the sites' rechecks, and whether it is significantly short."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from fedcredal.errors import InputError
from fedcredal.keeping.batches import Batch
from fedcredal.keeping.tally import Tally
from fedcredal.monitoring.cohort import Cohort
from fedcredal.monitoring.course import Course, Verdict
from fedcredal.monitoring.recheck import Recheck
from fedcredal.monitoring.rechecking import RecheckQuestion
from fedcredal.monitoring.standing import paragraphs
from fedcredal.server.gathering import gather
from fedcredal.server.miss_law import FALSE_ALARM
from fedcredal.server.predictor import Predictor
from fedcredal.study.study import Study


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
        counted = [Cohort.of(predictor.study, member, batches) for batches in cohorts.values()]
        start = min(_in_time(own[0]) for own in cohorts.values())
        others = series.get((name, not labelled), {}).values()
        before = [
            Cohort.of(predictor.study, member, own) for own in others if _in_time(own[0]) < start
        ]
        course = Course(predictor, member, counted, labelled, before)
        found = [course.verdicts(cohort) for cohort in range(1, len(cohorts) + 1)]
        verdicts += [verdict for own in found for verdict in own]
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
