"""One member's rechecks in order, and the verdict after each cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np

from fedcredal.monitoring import schedule
from fedcredal.monitoring.cohort import Cohort
from fedcredal.monitoring.evidence import Evidence
from fedcredal.server.members import Member
from fedcredal.server.predictor import Predictor
from fedcredal.server.rates import Performance, Rate

# Only so many of the latest cohorts can show that all is well now.
RECENT = 4
# The share flagged has shifted if its odds are this many times above or below the usual ones.
_SHIFT = 3.0
# With no usual share, an alert must flag at least this part of the cases that the study expects.
_FEWEST_FLAGGED = 0.25
# An alert that flags more than this finds its cases whether or not its model works.
_MOST_FLAGGED = 0.98


@dataclass(frozen=True)
class Verdict:
    """One member in one cohort, and in one stratum if the study has strata.

    `coverage`, which is an alert's sensitivity, is of this cohort, and None if it had no labels.
    Its `interval` has 95% confidence, and allows for the privacy noise. So do those of an alert's
    `flagged`, `precision` and `specificity`, each of which is (value, low, high).

    `short` and `unclear` also draw on the cohorts before. `p_value` is the least over the runs of
    cohorts that end with this one, or None for a pool too few of whose sites were rechecked.
    `shifted` says that the share flagged has "fallen" or "risen" far from the usual one.
    """

    member: str
    pooled: bool
    stratum: str | None
    cohort: str | None
    made: date | None
    rows: int
    target: float
    coverage: float | None = None
    interval: tuple[float, float] = (0.0, 1.0)
    p_value: float | None = None
    short: bool = False
    unclear: bool = False
    flagged: Rate | None = None
    precision: Rate | None = None
    specificity: Rate | None = None
    shifted: Literal["fallen", "risen"] | None = None
    usual_flagged: Rate | None = None
    undetermined: float = 0.0
    absent: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Course:
    """The `cohorts` are oldest first. All are `labelled`, or none."""

    predictor: Predictor
    member: Member
    cohorts: Sequence[Cohort]
    labelled: bool

    def verdicts(self, cohort: int) -> list[Verdict]:
        """For the `cohort`-th, from 1: one for each stratum, or with no labels each group."""
        study, rechecks = self.predictor.study, self.cohorts[cohort - 1].rechecks
        runs = {length: self._run(cohort, length) for length in schedule.runs(cohort)}
        names = study.strata.names if self.labelled else study.groups or [None]
        found = []
        for k, name in enumerate(names):
            verdict = Verdict(
                member=self.member.name,
                pooled=self.member.pooled,
                stratum=name,
                cohort=rechecks[0].cohort,
                made=max((recheck.made for recheck in rechecks if recheck.made), default=None),
                rows=sum(recheck.rows for recheck in rechecks),
                target=round(1 - study.strata.levels[k if self.labelled else 0], 12),
                unclear=True,
            )
            if self.labelled:
                verdict = self._with_coverage(verdict, runs, cohort, k)
            if self.cohorts[cohort - 1].counts_flags:
                verdict = self._with_flagging(verdict, runs[1], cohort, k)
            found.append(verdict)
        return found

    def _run(self, cohort: int, length: int) -> Evidence:
        return Evidence(self.predictor, self.member, self.cohorts[cohort - length : cohort])

    def _with_coverage(
        self, verdict: Verdict, runs: dict[int, Evidence], cohort: int, stratum: int
    ) -> Verdict:
        study, rate = self.predictor.study, runs[1].rate(stratum)
        alpha, judged = 1 - verdict.target, {n: run for n, run in runs.items() if run.is_enough}
        chances = {length: run.chance_if_valid(stratum) for length, run in judged.items()}
        members = len(self.predictor.members)
        short = any(p <= schedule.level(study, members, cohort, n) for n, p in chances.items())
        twice = min(2 * alpha, (1 + alpha) / 2)
        clear = runs[1].has_rows(stratum) and any(
            run.rules_out(stratum, twice) for length, run in judged.items() if length <= RECENT
        )
        return replace(
            verdict,
            coverage=rate.value,
            interval=rate[1:],
            p_value=min(chances.values(), default=None),
            short=short,
            unclear=not (short or clear),
        )

    def _with_flagging(self, verdict: Verdict, own: Evidence, cohort: int, k: int) -> Verdict:
        """With several listed classes, no cell tells whether a missed row is flagged."""
        study = self.predictor.study
        blocks = self._blocks(k)
        if self.labelled:
            figures = _performance(own, blocks)
            verdict = replace(verdict, specificity=figures.specificity)
            if len(study.strata) > len(study.groups or [None]):
                return verdict
            verdict = replace(verdict, precision=figures.precision)
        flagged = self._flagged(own, k)
        unclear = verdict.unclear or (flagged.value > _MOST_FLAGGED and not verdict.short)
        verdict = replace(verdict, flagged=flagged, unclear=unclear)
        low, high = self._usual(k, cohort)
        level = schedule.level(study, len(self.predictor.members), cohort, None)
        if own.is_enough and own.chance_of_share(blocks, 0, 1 - low) <= level:
            return replace(verdict, shifted="fallen", short=True, unclear=False)
        if high < 1 and own.chance_of_share(blocks, 1, high) <= level:
            return replace(verdict, shifted="risen", unclear=not verdict.short)
        return verdict

    def _blocks(self, k: int) -> list[int]:
        """Those that hold a stratum's cases and the other rows of its group; or a group's rows."""
        study = self.predictor.study
        strata, groups = len(study.strata), len(study.groups or [None])
        return [k, strata + k * groups // strata] if self.labelled else [k]

    def _flagged(self, evidence: Evidence, k: int) -> Rate:
        return (
            _performance(evidence, self._blocks(k)).flagged if self.labelled else evidence.rate(k)
        )

    def _usual(self, group: int, cohort: int) -> tuple[float, float]:
        """The least and the most share flagged that are no shift.

        The usual share is that of a pool's releases, or else that of the first whole cohort.
        """
        # Without labels any row of a person is picked, and with them a row that has the outcome.
        alike = self.labelled or self.predictor.study.unit == "row"
        if self._calibrated and alike:
            usual = self._calibrated[group].flagged
        elif self._first and self._first < cohort:
            usual = self._flagged(self._run(self._first, 1), group)
        elif self.labelled or not alike:  # The misses show a dead alert, and rest on no guess.
            return 0.0, 1.0
        else:
            classes = self.predictor.study.strata.classes
            assert classes
            expected = sum(own.share * (1 - own.alpha) for own in classes.listed)
            return (_FEWEST_FLAGGED * expected if classes.guessed else 0.0), 1.0
        return unshifted(usual)

    @cached_property
    def _calibrated(self) -> list[Performance]:
        name = self.member.name
        return list(self.predictor.performance(name).values()) if self.member.pooled else []

    @cached_property
    def _first(self) -> int | None:
        """The first cohort that gives the share flagged at enough of the member's sites."""
        counting = (k for k, own in enumerate(self.cohorts, 1) if own.counts_flags)
        return next((k for k in counting if self._run(k, 1).is_enough), None)


def unshifted(usual: Rate) -> tuple[float, float]:
    """The least and the most share flagged that are no shift from the usual one."""
    low, high = usual.low / _SHIFT, usual.high * _SHIFT
    return low / (low + 1 - usual.low), high / (high + 1 - usual.high)


def _performance(evidence: Evidence, blocks: Sequence[int]) -> Performance:
    table = np.array([evidence.counts(block) for block in blocks])
    return Performance.of(table, np.full((2, 2), evidence.variance))
