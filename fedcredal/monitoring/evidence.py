"""What a member's rechecks say, over one cohort or a run of them.

Reasons: docs/proofs/monitoring.md.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from scipy.special import chdtrc

from fedcredal.auditing.promises import MOST_ABSENT
from fedcredal.monitoring.cohort import Cohort
from fedcredal.privacy.tails import LaplaceSum
from fedcredal.server.members import Member
from fedcredal.server.miss_law import MissLaw, miss_law
from fedcredal.server.predictor import Predictor
from fedcredal.server.rates import Rate
from fedcredal.types import Floats

# No part of a pool is taken to hold more than this many times its share of a stratum.
_MOST_CROWDED = 2.0
# Sites' sizes are in the calibration's proportions unless chance would seldom make them so uneven.
_BY_CHANCE = 0.01
# The most by which uneven sizes may then move a stratum's test, in deviations, squared.
_NEGLIGIBLE = 1.5
_RULED_OUT = 0.05
# Scales of noise are rounded up to steps of this relative size, so that there are few.
_STEP = 0.004


@dataclass(frozen=True, eq=False)
class Evidence:
    """Some cohorts of one member's rechecks, added up with the weights that its promise has."""

    predictor: Predictor
    member: Member
    cohorts: Sequence[Cohort]

    @property
    def is_enough(self) -> bool:
        """Whether the sites that were rechecked hold most of the member's rows."""
        return bool(self._promised[self._rechecked > 0].sum() >= 1 - MOST_ABSENT)

    def counts(self, block: int) -> Floats:
        return np.sum([weights @ own.counts[:, block] for weights, own in self._weighted], axis=0)

    @cached_property
    def variance(self) -> float:
        """Of the noise in each of the `counts`."""
        return float(sum(weights**2 @ own.variances for weights, own in self._weighted))

    def rate(self, block: int) -> Rate:
        """The share in a block's second cell: covered, or flagged."""
        first, *second = self.counts(block)
        if second:
            return Rate.of(second[0], first, (self.variance, self.variance))
        # With a public total, the one count's noise is in both parts, with opposite signs.
        rate = np.clip(first / self._rows, 0, 1)
        spread = self.variance / (rate**2 + (1 - rate) ** 2)
        return Rate.of(self._rows - first, first, (spread, spread))

    def chance_if_valid(self, stratum: int) -> float:
        """The chance of so many misses, if the predictor is as valid as when it was made."""
        own = self.predictor.study.strata.listed[stratum]
        least, most = self._shares(stratum)
        share = min(own.share, most)
        alpha = self._most_missed(own.alpha, max(share, least))
        law = miss_law(self.predictor.study, self.member, own.alpha, share).magnified(alpha)
        missed, *covered = self.counts(stratum)
        if not covered:
            return law.p_value(missed, ceil(self._rows - 1e-9), self._noise(1.0))
        trials = max(missed + covered[0], share * self._rows)
        return self._chance(missed, covered[0], trials, law)

    def rules_out(self, stratum: int, miss_rate: float) -> bool:
        """Whether so few rows would seldom be missed at this rate."""
        missed, *covered = self.counts(stratum)
        law = MissLaw(1 - miss_rate, np.inf)
        if not covered:
            trials = ceil(self._rows - 1e-9)
            return law.p_value(self._rows - missed, trials, self._noise(1.0)) <= _RULED_OUT
        return self._chance(covered[0], missed, missed + covered[0], law) <= _RULED_OUT

    def has_rows(self, stratum: int) -> bool:
        """Whether the stratum is clearly not empty."""
        counts = self.counts(stratum)
        return len(counts) == 1 or counts.sum() > 2 * (2 * self.variance) ** 0.5

    def chance_of_share(self, blocks: Sequence[int], cell: int, share: float) -> float:
        """The chance of so many of these blocks' rows in a cell, if it has this true share."""
        counts = np.sum([self.counts(block) for block in blocks], axis=0)
        law = MissLaw(share, np.inf)
        return self._chance(counts[cell], counts[1 - cell], counts.sum(), law, len(blocks))

    def _shares(self, stratum: int) -> tuple[float, float]:
        """About the least and the most of the rows in a stratum: the study's guess can be wrong."""
        if len(counts := self.counts(stratum)) == 1:
            return 0.0, 1.0
        seen = max(float(counts.sum()), 1.0)
        error = 2 * (seen + 2 * self.variance) ** 0.5
        return min((seen - error) / self._rows, 1.0), (seen + error) / self._rows

    def _chance(
        self, count: float, rest: float, trials: float, law: MissLaw, blocks: int = 1
    ) -> float:
        """For a private total: the excess over the rate has a mean that needs no total."""
        whole, rate = ceil(np.clip(trials, 1, max(self._rows, 1))), law.alpha
        excess = (1 - rate) * count - rate * rest
        noise = self._noise(*[1 - rate, rate] * blocks)
        # Noise in the rest fills the gaps between whole counts, for which `p_value` allows.
        filled = 0.5 * min(rate * self.variance**0.5 / 0.4, 1.0)
        return law.p_value(excess + rate * whole + filled, whole, noise)

    def _noise(self, *factors: float) -> LaplaceSum:
        """Of a sum of counts, each times its factor."""
        scales = Counter[float]()
        for factor in factors:
            for scale, count in self._scales.items():
                scales[factor * scale] += count
        return LaplaceSum(scales)

    @cached_property
    def _scales(self) -> dict[float, int]:
        """Of the draws in each of the `counts`."""
        each = np.concatenate([w[own.draws[0]] * own.draws[1] for w, own in self._weighted])
        steps, counts = np.unique(np.ceil(np.log(each) / _STEP), return_counts=True)
        return dict(zip(np.exp(_STEP * steps).tolist(), counts.tolist(), strict=True))

    @cached_property
    def _promised(self) -> Floats:
        return np.array([release.rows for release in self.member.releases]) / self.member.rows

    @cached_property
    def _rechecked(self) -> Floats:
        """Each site's rows."""
        return np.sum([own.rows_by_site(np.ones(len(own.batches))) for own in self.cohorts], axis=0)

    @cached_property
    def _counted(self) -> Floats:
        """Each site's rows, as they are weighted."""
        return np.sum([own.rows_by_site(weights) for weights, own in self._weighted], axis=0)

    @cached_property
    def _distance(self) -> tuple[float, int]:
        """Pearson's, between the sites' shares of calibration and of rechecks; and its mean."""
        table = np.array([self._promised * self.member.rows, self._rechecked])
        expected = table.sum(axis=1)[:, None] * table.sum(axis=0) / table.sum()
        return float(((table - expected) ** 2 / expected).sum()), table.shape[1] - 1

    @cached_property
    def _in_proportion(self) -> bool:
        distance, mean = self._distance
        return not mean or bool(chdtrc(mean, distance) > _BY_CHANCE)

    def _is_negligible(self, share: float) -> bool:
        """Whether the sites' sizes hardly move the miss rate of a stratum with this share.

        A change that Pearson's test cannot see still matters to a stratum that has many rows.
        """
        distance, mean = self._distance
        return self._in_proportion and (distance - mean + (2 * mean) ** 0.5) * share <= _NEGLIGIBLE

    @cached_property
    def _weighted(self) -> list[tuple[Floats, Cohort]]:
        """With each batch's weight, at most 1: a row counts for no more than an independent one."""
        if not self.member.pooled or self._in_proportion:
            return [(np.ones(len(own.batches)), own) for own in self.cohorts]
        each = [
            own.by_batch(self._promised) / own.by_batch(self._rechecked) for own in self.cohorts
        ]
        most = max(weights.max() for weights in each)
        return [(weights / most, own) for weights, own in zip(each, self.cohorts, strict=True)]

    @cached_property
    def _rows(self) -> float:
        return float(self._counted.sum())

    def _most_missed(self, alpha: float, share: float) -> float:
        """The highest miss rate among the rows as they are counted, if as promised it is alpha.

        That is if the misses are at the sites that count too much, and the hits at those that
        count too little, or not at all.
        """
        divided = self.predictor.study.strata.divided
        if not self.member.pooled or (divided and self._is_negligible(share)):
            return alpha
        crowding = min(1 / share, _MOST_CROWDED) if divided else 1.0
        counted = self._counted / self._rows
        order = np.argsort(counted / self._promised)
        totals = [np.append(0, np.cumsum(own[order])) for own in (self._promised, counted)]
        hits, below = np.interp(
            [(1 - alpha) / crowding, 1 - alpha / crowding], totals[0], totals[1]
        )
        return float((1 - below) / (1 - below + hits))
