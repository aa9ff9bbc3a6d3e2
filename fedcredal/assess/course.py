"""One member's rechecks in order, and the verdict after each cohort.

All the tests in a predictor's life share one chance of a false alarm. The reasons are in
docs/proofs/monitoring.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np

from fedcredal.assess.recheck import Recheck, cells_of, weighted_as
from fedcredal.privacy.noise import rate_of
from fedcredal.server.members import Member
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import (
    CELLS,
    COVERED,
    FALSE_ALARM,
    MAYBE_FLAGGED,
    UNDETERMINED,
    Rate,
    Scorecard,
    miss_law,
    released,
)
from fedcredal.site.batches import Batch
from fedcredal.study.study import Study
from fedcredal.types import Floats

# Each of the first so many cohorts gets this part of the chance of a false alarm.
_EARLY, _FOR_EARLY = 4, 0.15
# A run gets a part that grows with its length, up to this one.
_LONG = 4
# Apart from the run of all the cohorts, none is longer than this.
_LONGEST = 16
# An alert sets this part aside for the share flagged, half with labels and half without.
_FOR_FLAGGED = 0.02

# The rows that were not counted are taken to be in a stratum at most so many times as often.
_MOST_CROWDED = 2.0

_SO_MANY_AS_TO_BE_EXACT = 1e9
# An alert whose share flagged has fallen to less than this part of the usual one is dead.
_DEAD = 1 / 3
# With no usual share, an alert must flag at least this part of the cases that the study expects.
_FEWEST_FLAGGED = 0.25
# An alert that flags more than this finds its cases whether or not its model works.
_MOST_FLAGGED = 0.98


def runs(cohorts: int) -> list[int]:
    """The lengths of the runs that are judged after so many cohorts. Each ends with the last."""
    return sorted({*(2**k for k in range(min(cohorts, _LONGEST).bit_length())), cohorts})


def significance(study: Study, members: int, cohort: int, length: int | None) -> float:
    """The significance of the test of a run that ends with a member's `cohort`-th cohort, from 1.

    With no `length`, it is that of the cohort's share flagged.
    """
    share = _left(cohort - 1) - _left(cohort)
    if length is None:
        share *= _FOR_FLAGGED / 2
    else:
        share *= min(length, _LONG) / sum(min(run, _LONG) for run in runs(cohort))
        share *= 1 - _FOR_FLAGGED if study.is_alert else 1
    return FALSE_ALARM * share / (members * len(study.strata))


def _left(cohorts: int) -> float:
    """The part that is unspent after so many cohorts. It falls from 1 towards 0."""
    if cohorts <= _EARLY:
        return 1 - _FOR_EARLY * cohorts
    return _left(_EARLY) * 2 * _EARLY / (cohorts + _EARLY)


@dataclass(frozen=True, eq=False)
class Cohort:
    """One member's rechecks of one cohort, added up.

    The `card` has a line for each stratum, or with no labels for each group.
    Its sites count as the promise weights them, and all its rows are then worth so many `rows`.
    """

    rechecks: list[Recheck]
    card: Scorecard
    rows: float

    @classmethod
    def of(cls, study: Study, member: Member, batches: Sequence[Batch[Recheck]]) -> "Cohort":
        rechecks = [recheck for batch in batches for recheck in batch.documents]
        promised = {release.site: max(release.rows, 1) / member.rows for release in member.releases}
        spread = {
            r.site: weighted_as(r.rows, round(promised[r.site] * member.rows)) for r in rechecks
        }
        factors = [
            sum(promised[r.site] for r in batch.documents)
            / sum(spread[r.site] * r.weight for r in batch.documents)
            for batch in batches
        ]
        weights = {
            recheck.site: factor * recheck.weight
            for factor, batch in zip(factors, batches, strict=True)
            for recheck in batch.documents
        }
        # No row may count for more than an independent one does.
        most = max(weights.values())
        card = Scorecard.added(
            [_card(study, batch, f / most) for f, batch in zip(factors, batches, strict=True)]
        )
        counted = {r.site: r.rows * weights[r.site] / most for r in rechecks}
        rows = sum(counted.values())
        # The promised mix, at the least size that holds all that was counted.
        whole = max(seen / promised[site] for site, seen in counted.items())
        lacking = round(whole / rows - 1, 9)
        for cell in (UNDETERMINED, MAYBE_FLAGGED):
            seen = card.counts[:, cell - 2 : cell + 1].sum(axis=1)
            card.counts[:, cell] += lacking * np.clip(_MOST_CROWDED * seen, 0, rows)
        return cls(rechecks, card, whole)

    @property
    def counts_flags(self) -> bool:
        """False if it is no alert's, or if any recheck is of the older form, with misses alone."""
        return all(recheck.form in ("table", "flagged") for recheck in self.rechecks)


def _card(study: Study, batch: Batch[Recheck], factor: float) -> Scorecard:
    """A batch's counts, times a factor."""
    places = cells_of(study, batch.documents[0].form)

    def placed(table: Floats) -> Floats:
        return np.where(places < 0, 0.0, table.ravel()[places]).reshape(-1, CELLS)

    counts = factor * placed(batch.counts.astype(float))
    variances = placed(np.full(batch.counts.shape, factor**2 * batch.variance))
    if has_total := not study.strata.divided:
        rows = sum(recheck.rows * recheck.weight for recheck in batch.documents)
        counts[:, COVERED] = factor * rows - counts.sum()
    scale = factor / rate_of(min(batch.epsilons), batch.counts.size)
    return Scorecard(counts, variances, scale, has_total)


@dataclass(frozen=True)
class Verdict:
    """One member in one cohort, and in one stratum if the study has strata.

    `coverage`, which is an alert's sensitivity, is of this cohort, and None if it had no labels.
    Its `interval` has 95% confidence, and allows for the privacy noise. So do those of an alert's
    `flagged`, `precision` and `specificity`, each of which is (value, low, high).

    `short` also draws on the cohorts before, but only this one can show that all is well.
    `p_value` is the least over the runs of cohorts that end with this one.
    `shifted` says that the share flagged has "fallen" or "risen"
    from `usual_flagged` by more than chance and noise explain.

    `absent` names a pool's sites that have no recheck in this cohort. `undetermined` is the share
    of the promised rows that are censored or were not counted. Each figure's value leaves those
    out, and its interval allows for whatever happened to them.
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
    """A member's `cohorts`, oldest first. Either all of them are `labelled`, or none is.

    Those of the other kind that came `before` them can give the usual share flagged.
    """

    predictor: Predictor
    member: Member
    cohorts: Sequence[Cohort]
    labelled: bool
    before: Sequence[Cohort] = ()

    def verdicts(self, cohort: int) -> list[Verdict]:
        """The verdicts after so many cohorts: for each stratum, or with no labels each group."""
        study, latest = self.predictor.study, self.cohorts[cohort - 1]
        rechecks, found = latest.rechecks, []
        present = {recheck.site for recheck in rechecks}
        for k, name in enumerate(study.strata.names if self.labelled else study.groups or [None]):
            verdict = Verdict(
                member=self.member.name,
                pooled=self.member.pooled,
                stratum=name,
                cohort=rechecks[0].cohort,
                made=max((recheck.made for recheck in rechecks if recheck.made), default=None),
                rows=sum(recheck.rows for recheck in rechecks),
                target=round(1 - study.strata.levels[k if self.labelled else 0], 12),
                unclear=True,
                absent=tuple(site for site in self.member.sites if site not in present),
            )
            if self.labelled:
                verdict = self._with_coverage(verdict, cohort, k)
            if latest.counts_flags:
                verdict = self._with_flagging(verdict, cohort, k)
            found.append(verdict)
        return found

    def _with_coverage(self, verdict: Verdict, cohort: int, k: int) -> Verdict:
        study, members = self.predictor.study, len(self.predictor.members)
        stratum, card = study.strata.listed[k], self.cohorts[cohort - 1].card[k]
        chances = {}
        for length in runs(cohort):
            cohorts = self.cohorts[cohort - length : cohort]
            run = Scorecard.added([each.card for each in cohorts])[k]
            rows = sum(each.rows for each in cohorts)
            # The study's guess of a stratum's share can be too high.
            share = min(stratum.share, _cases(run)[1] / rows)
            law = miss_law(study, self.member, stratum.alpha, share)
            chances[length] = run.chance_if_valid(law, share * rows)
        short = any(p <= significance(study, members, cohort, n) for n, p in chances.items())
        rate, cases = _measured(card, "coverage"), card.counts[: UNDETERMINED + 1]
        return replace(
            verdict,
            coverage=rate.value,
            interval=rate[1:],
            p_value=min(chances.values()),
            short=short,
            unclear=not (short or (card.is_clear(stratum.alpha) and _cases(card)[0] > 0)),
            undetermined=float(np.clip(cases[UNDETERMINED] / max(cases.sum(), 1), 0, 1)),
        )

    def _with_flagging(self, verdict: Verdict, cohort: int, k: int) -> Verdict:
        """Add an alert's figures, and whether its share flagged has moved."""
        study, card = self.predictor.study, self.cohorts[cohort - 1].card[k]
        if self.labelled:
            verdict = replace(verdict, specificity=_measured(card, "specificity"))
            # With several listed classes, no cell tells whether a missed row is flagged.
            if len(study.strata) > len(study.groups or [None]):
                return verdict
            verdict = replace(verdict, precision=_measured(card, "precision"))
        flagged = _measured(card, "flagged")
        unclear = verdict.unclear or (flagged.value > _MOST_FLAGGED and not verdict.short)
        verdict = replace(verdict, flagged=flagged, unclear=unclear)
        level = significance(study, len(self.predictor.members), cohort, None) / 2
        if usual := self._usual(k, cohort):
            verdict = replace(verdict, usual_flagged=(rate := _measured(usual, "flagged")))
            if card.chance_of_flags(usual, more=True) <= level:
                return replace(verdict, shifted="risen")
            dead = flagged.value < _DEAD * rate.value
        else:
            usual, dead = self._fewest, True
        if usual and card.chance_of_flags(usual, more=False) <= level:
            short = verdict.short or dead
            return replace(verdict, shifted="fallen", short=short, unclear=unclear and not short)
        return verdict

    def _usual(self, group: int, cohort: int) -> Scorecard | None:
        """The usual counts: a pool's releases, or the first cohort that most of it rechecked."""
        # Without labels any row of a person is picked, and with them a row that has the outcome.
        if self.member.pooled and (self.labelled or self.predictor.study.unit == "row"):
            threshold = self.predictor.rule().thresholds[group]
            if card := released(self.member, group, threshold):
                return card
        study = self.predictor.study
        alike = study.unit == "row" and len(study.strata) == len(study.groups or [None])
        earlier = [*(self.before if alike else ()), *self.cohorts[: cohort - 1]]
        cards = (each.card[group] for each in earlier if each.counts_flags)
        return next((c for c in cards if c.counts[MAYBE_FLAGGED] <= c.counts.sum() / 5), None)

    @cached_property
    def _fewest(self) -> Scorecard | None:
        """The least that a live alert flags. With labels the misses tell, and rest on no guess."""
        study = self.predictor.study
        classes = study.strata.classes
        if self.labelled or study.unit != "row" or not (classes and classes.guessed):
            return None
        share = _FEWEST_FLAGGED * sum(each.share * (1 - each.alpha) for each in classes.listed)
        return Scorecard.of((1 - share) * _SO_MANY_AS_TO_BE_EXACT, share * _SO_MANY_AS_TO_BE_EXACT)


def _cases(card: Scorecard) -> tuple[float, float]:
    """About the fewest rows that a stratum has, given the noise; and the most that it could."""
    seen = float(card.counts[: UNDETERMINED + 1].sum())
    variance = 0.0 if card.has_total else float(card.variances[: UNDETERMINED + 1].sum())
    return seen - 2 * variance**0.5, max(seen, 1) + 2 * (max(seen, 1) + variance) ** 0.5


def _measured(card: Scorecard, name: str) -> Rate:
    """The rate among the determined rows, with an interval that allows for the others."""
    counts = card.counts.copy()
    counts[[UNDETERMINED, MAYBE_FLAGGED]] = 0
    return Rate(replace(card, counts=counts).rate(name).value, *card.rate(name)[1:])
