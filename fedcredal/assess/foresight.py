"""What rechecks could show, from public values alone.

It follows `monitor`'s test of the run of all the cohorts so far. `monitor` has other tests too, so
its chance of an alarm is, if anything, higher.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

import numpy as np
from scipy.special import ndtri

from fedcredal.assess import course
from fedcredal.errors import TooFewRowsError
from fedcredal.privacy.confidence import LaplaceSum
from fedcredal.privacy.noise import noise_variance, rate_of
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import MissLaw, Rate, miss_law_at
from fedcredal.study.schemes.scheme import Size, Stratum
from fedcredal.study.study import Study
from fedcredal.study.wording import measure

COHORTS = (1, 2, 4, 8, 20)
# A fall "could be seen" at this chance of an alarm. A recheck is refused below the lower one.
SEEN = 0.8
_WORTH_TRYING = 0.5
_NORMAL_POINTS = ndtri((np.arange(200) + 0.5) / 200)


@dataclass(frozen=True)
class Foresight:
    """One member's rechecks, of `rows` units a cohort, with a draw of noise at each of `epsilons`.

    `site` is one of its sites. `calibrated` is its size at calibration, and `usual` the share that
    an alert flagged then, where they are known. `members` counts those of the predictor.
    """

    study: Study
    site: str
    rows: int
    epsilons: Sequence[float]
    members: int = 1
    calibrated: Size | None = None
    usual: Rate | None = None

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        rows: Mapping[str, int],
        epsilon: float,
        sealed: Mapping[str, bool],
    ) -> "Foresight":
        """For the member of the sites in `rows`. Its other sites are taken to be in proportion."""
        study, site = predictor.study, next(iter(rows))
        member = predictor.member_of(site)
        known = sum(release.rows for release in member.releases if release.site in rows)
        seals = [sealed.get(release.site, bool(release.sealed)) for release in member.releases]
        draws = seals.count(False) + (len(study.roster.keepers) if any(seals) else 0)
        figures = predictor.performance(member.name) if study.is_alert else {}
        return cls(
            study,
            site,
            round(sum(rows.values()) * member.rows / known),
            [epsilon] * draws,
            len(predictor.members),
            member.size,
            figures[None].flagged if None in figures else None,
        )

    @property
    def name(self) -> str:
        pool = self.study.roster.pool_of(self.site)
        return f"the pool {pool!r}" if pool else f"site {self.site!r}"

    @property
    def rarest(self) -> Stratum:
        return min(self.study.strata.listed, key=lambda stratum: stratum.share)

    def alarm(self, stratum: Stratum, cohorts: int) -> Callable[[float], float]:
        """The chance of an alarm by so many cohorts, as a function of the true coverage in them."""
        alpha, share = stratum.alpha, stratum.share
        law = MissLaw(alpha, np.inf)
        if self.calibrated:
            law = miss_law_at(self.study, self.site, self.calibrated, alpha, share)
        level = course.significance(self.study, self.members, cohorts, cohorts)
        chance = self._test(law, share, cohorts, level)
        return lambda coverage: chance(1 - coverage)

    def falls(self) -> dict[int, float | None]:
        """For each of `COHORTS`, the smallest fall that could be seen, as the coverage after it.

        It is for the rarest stratum, and None if no fall could be seen.
        """

        def seen(cohorts: int) -> float | None:
            alarm = self.alarm(self.rarest, cohorts)
            return (
                _edge(lambda coverage: alarm(coverage) >= SEEN, 0, 1) if alarm(0) >= SEEN else None
            )

        # A fall that is seen early stays seen, although later tests are stricter.
        best = accumulate(map(seen, COHORTS), lambda *both: max(both, key=lambda fall: fall or -1))
        return dict(zip(COHORTS, best, strict=True))

    def alarm_if_none_is_flagged(self, usual: float | None = None) -> float:
        """The chance of an alarm in one cohort with no labels, if the largest group has no flag.

        `usual` is the share flagged in a first cohort, which counts if the releases do not tell it.
        """
        groups = self.study.strata.groups
        share = max(group.share for group in groups.listed) if groups else 1.0
        rate, cohort = self.usual, 1
        if rate is None:
            assert usual is not None
            rows, variance = share * self.rows, sum(map(noise_variance, self.epsilons))
            rate, cohort = Rate.of(usual * rows, (1 - usual) * rows, (variance, variance)), 2
        level = course.significance(self.study, self.members, cohort, None) / 2
        # The usual share is worth as many exact rows as give so wide an interval.
        worth = 16 * rate.value * (1 - rate.value) / max(rate.high - rate.low, 1e-9) ** 2
        return self._test(MissLaw(1 - rate.value, worth), share, 1, level)(1.0)

    def check(self, *, labelled: bool = True) -> None:
        """Refuse rechecks that would most likely never show even a total collapse."""
        if labelled:
            commonest = max(self.study.strata.listed, key=lambda stratum: stratum.share)
            if any(self.alarm(commonest, cohorts)(0) >= _WORTH_TRYING for cohorts in COHORTS):
                return
            unseen = f"a {measure(self.study)} of 0% would not be seen in {COHORTS[-1]} cohorts"
        elif self.alarm_if_none_is_flagged(0.9) >= _WORTH_TRYING:
            return
        else:
            unseen = "with no labels, an alert that flags nobody would not be seen"
        pooled = self.study.roster.pool_of(self.site)
        remedies = ["Gather a larger cohort", "raise epsilon"]
        if pooled and not self.study.keepers:
            remedies.append("calibrate with `keepers`")
        if labelled and self.study.is_alert:
            remedies.append("watch only the share flagged (--no-labels)")
        raise TooFewRowsError(
            f"{'about ' if pooled else ''}{self.rows:,} {self.study.units} at {self.name} are too "
            f"few for a recheck at epsilon = {min(self.epsilons):g}: even {unseen}. Nothing was "
            f"spent. {', or '.join(remedies)}"
        )

    def in_words(self, *, labelled: bool = True) -> str:
        start = (
            f"With {self.rows:,} {self.study.units} a cohort at {self.name}, rechecked at "
            f"epsilon = {min(self.epsilons):g}, `monitor` "
        )
        return start + (self._falls_in_words() if labelled else self._flagging_in_words())

    def _falls_in_words(self) -> str:
        rate = measure(self.study) + (f" of {self.rarest.name!r}" if self.rarest.name else "")
        soonest: dict[int, int] = {}
        for cohorts, coverage in self.falls().items():
            if coverage is not None:
                soonest.setdefault(int(100 * coverage), cohorts)
        falls = [f"{percent}% within {cohorts}" for percent, cohorts in soonest.items()]
        if not falls:
            return f"could NOT be relied on to see any fall in the {rate} in {COHORTS[-1]} cohorts."
        falls[0] += " cohort" if falls[0].endswith(" 1") else " cohorts"
        return f"would see, {SEEN:.0%} of the time, a fall in the {rate} to {', '.join(falls)}."

    def _flagging_in_words(self) -> str:
        dead = "an alert that stops flagging"
        if self.usual:
            chance = int(100 * self.alarm_if_none_is_flagged())
            return f"would see {dead} in its first cohort, {min(chance, 99)}% of the time."
        if self.alarm_if_none_is_flagged(1.0) < SEEN:
            return f"could NOT be relied on to see {dead}."
        least = _edge(lambda usual: self.alarm_if_none_is_flagged(usual) >= SEEN, 1, 0)
        return (
            f"would see {dead} in one cohort, {SEEN:.0%} of the time, if it flagged at least "
            f"{ceil(100 * least)}% in the first."
        )

    def _test(
        self, law: MissLaw, share: float, cohorts: int, level: float
    ) -> Callable[[float], float]:
        """The chance that the count passes the test of this law, as a function of its true rate."""
        rate, rows, divided = law.alpha, cohorts * self.rows, self.study.strata.divided
        scales: dict[float, float] = {}
        for factor in (rate, 1 - rate) if divided else (1.0,):
            for epsilon in self.epsilons:
                scale = factor / rate_of(epsilon, 2 if divided or self.study.horizon else 1)
                scales[scale] = scales.get(scale, 0) + cohorts
        noise, trials = LaplaceSum(scales), max(ceil(share * rows), 1)
        top = trials + 1 + 30 * noise.variance**0.5
        critical = _edge(lambda count: law.p_value(count, trials, noise) <= level, top, 0)
        # `p_value` allows half a count, which is right for a whole number and for a noisy excess.
        critical = (critical if divided else ceil(critical)) - 0.5

        def chance(true: float) -> float:
            # Each row adds 1 - rate to the excess if it counts, and else -rate if it is a trial.
            mean = share * (true - rate)
            square = share * (true * (1 - rate) ** 2 + (1 - true) * rate**2)
            excess = rows * mean + (rows * max(square - mean**2, 0)) ** 0.5 * _NORMAL_POINTS
            return float(noise.above(critical - rate * trials - excess).mean())

        return chance


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The point nearest to `outside` at which it still holds."""
    for _ in range(24):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
