"""What a simulation draws on: seeded noise, a table's scored rows, and sites that share them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.assess.breakdown import counted
from fedcredal.server.rule import Rule
from fedcredal.site.rows import SiteRows, picked, scores_in
from fedcredal.study.study import Study
from fedcredal.study.tasks import own_scores
from fedcredal.study.tasks.task import Cut
from fedcredal.types import Bools, Floats, Ints

ALERT_MEASURES = ("flagged", "specificity", "precision", "group_share")
MEASURES = ("coverage", "size", "threshold", "binds", "share", *ALERT_MEASURES)
# To calibrate on more than this share of a site's rows, they are drawn with replacement.
_MOST_SHARE = 0.9
# More test rows than this take time and add little: repeats are what narrow an interval.
_MOST_TEST_ROWS = 5_000


class SeededNoise:
    """Repeatable noise, with the same law as OpenDP's.

    It protects nobody, so a release made with it is marked as simulated.
    """

    simulated = True

    def __init__(self, seed: int | np.random.SeedSequence | np.random.Generator) -> None:
        self._generator = np.random.default_rng(seed)

    def laplace(self, rate: float, size: int) -> Ints:
        up, down = self._generator.geometric(-np.expm1(-rate), (2, size))
        return up - down

    def gaussian(self, scale: int, size: int) -> Ints:
        """A Laplace draw k is kept with chance exp(-(|k| - scale)² / 2 scale²)."""
        kept: list[int] = []
        while len(kept) < size:
            draws = self.laplace(1 / scale, size)
            chances = np.exp(-((np.abs(draws) / scale - 1) ** 2) / 2)
            kept += draws[self._generator.random(size) < chances].tolist()
        return np.array(kept[:size])

    def below(self, bound: int) -> int:
        # With 128 spare bits, the remainder is uniform to within 2**-128.
        words = self._generator.bit_generator.random_raw(bound.bit_length() // 64 + 3)
        return int.from_bytes(words.tobytes(), "little") % bound

    def permutation(self, size: int) -> Ints:
        return self._generator.permutation(size)


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """A table's rows, scored once for all repeats.

    `values` are what a site's mechanism reads. `prepared` is what the task needs to form regions.
    """

    study: Study
    rows: SiteRows
    values: Floats
    prepared: Floats | None
    scorer: own_scores.Scorer | None

    @classmethod
    def of(cls, study: Study, rows: SiteRows, scorer: own_scores.Scorer | None = None) -> "Scored":
        rows = SiteRows(rows.outputs, rows.labels, None, rows.groups)
        values = rows.sample(study, scorer, SeededNoise(0)).values
        prepared = study.task_with(scorer).prepared(rows.outputs, scores_in(values))
        return cls(study, rows, values, prepared, scorer)

    def redraw(self, seed: int, repeat: int) -> None:
        """Scores that are drawn at random are drawn afresh for each repeat, in place."""
        if self.study.task.drawn:
            noise = SeededNoise(np.random.default_rng([seed, 3, repeat]))
            self.values[:] = self.rows.sample(self.study, self.scorer, noise).values

    def read(self, drawn: Ints) -> Floats:
        """The values of drawn rows. One with a negative index is counted in no stratum."""
        values = self.values[drawn]
        if values.ndim > 1:
            values[drawn < 0, 1] = -1
        return values

    @cached_property
    def places(self) -> Ints:
        """Each row's stratum, or -1."""
        return self.rows.strata(self.study)

    @property
    def scores(self) -> Floats:
        return scores_in(self.values)

    @property
    def strata(self) -> int:
        """How many thresholds a rule has."""
        return len(self.study.strata)

    def measure(self, rule: Rule, test: Ints, site: Ints, out: Floats) -> None:
        """Fill (sites, strata, MEASURES) for the `test` rows, which are at these sites.

        A stratum that has no row at a site gets NaN.
        """
        rows, strata = self.rows.take(test), self.places[test]
        prepared = None if self.prepared is None else self.prepared.take(test, axis=0)
        cut = Cut(rule.thresholds, rows.groups)
        outcomes = rule.task.outcomes(rows.outputs, rows.labels, cut, prepared)
        strata = np.where(test < 0, -1, outcomes.strata_or(strata))
        sites, counts = len(out), np.bincount(site, minlength=len(out))[:, None]
        cells = np.where(strata < 0, -1, site * self.strata + strata)
        card = counted(outcomes.covered, cells, sites * self.strata)
        with np.errstate(invalid="ignore"):
            out[..., 0] = card.shares("coverage").reshape(sites, -1)
            out[..., 1] = np.bincount(site, rule.task.cost(outcomes, cut), sites)[:, None] / counts
            out[..., 2] = rule.thresholds
            out[..., 4] = card.counts.sum(axis=1).reshape(sites, -1).round() / counts
            if outcomes.flagged is not None:
                out[..., -len(ALERT_MEASURES) :] = self._flagging(
                    rows, outcomes.flagged, site, sites
                )

    def _flagging(self, rows: SiteRows, flags: Bools, site: Ints, sites: int) -> Floats:
        """(sites, strata, ALERT_MEASURES). A stratum has the figures of its whole group."""
        listed: Any = self.study.task.flagged_classes
        width, group = len(self.study.groups or [None]), 0 if rows.groups is None else rows.groups
        cells = np.where(group < 0, -1, site * width + group)
        card = counted(flags, cells, sites * width, cases=listed[rows.labels])
        figures = [card.shares(name) for name in ALERT_MEASURES[:-1]]
        figures.append(card.counts.sum(axis=1) / np.bincount(site, minlength=sites).repeat(width))
        return np.stack(figures, -1).reshape(sites, width, -1).repeat(self.strata // width, axis=1)


@dataclass(frozen=True, eq=False)
class SimulatedSite:
    """A site's units, which are rows or people, and how many of them it calibrates on.

    Unit k owns `counts[k]` entries of `members`, from `starts[k]` on. They index the table.
    `chances` has, for each row of the table, its chance of standing for its person.
    """

    name: str
    members: Ints
    starts: Ints
    counts: Ints
    rows: int
    pool: str | None = None
    chances: Floats | None = None

    @property
    def resampled(self) -> bool:
        return self.rows > _MOST_SHARE * len(self.starts)

    def draw(self, generator: np.random.Generator) -> tuple[Ints, Ints]:
        """Calibration and test rows, one for each unit drawn, and exchangeable with each other.

        If a person drew a class that they do not have, their row is counted in no stratum. It is
        marked by a negative index, from the table's end.
        """
        units = len(self.starts)
        if self.resampled:
            test = generator.choice(units, min(units, _MOST_TEST_ROWS), replace=False)
            drawn = np.append(generator.integers(units, size=self.rows), test)
        else:
            drawn = generator.choice(units, min(units, self.rows + _MOST_TEST_ROWS), replace=False)
        if self.chances is not None:
            rows, people = self._rows_of(drawn)
            totals, draws = np.bincount(people, self.chances[rows]), generator.random(len(drawn))
            rows = rows[picked(people, self.chances[rows] / totals[people], draws)]
            rows[generator.random(len(drawn)) >= totals] -= len(self.chances)
            return rows[: self.rows], rows[self.rows :]
        if len(self.members) > units:
            drawn = self.starts[drawn] + generator.integers(self.counts[drawn])
        return self.members[drawn[: self.rows]], self.members[drawn[self.rows :]]

    def whole(self, drawn: Ints) -> tuple[Ints, Ints]:
        """All the rows of the people whom these rows stand for, and whose each is."""
        assert self.chances is not None
        units = np.zeros(len(self.chances), dtype=np.int64)
        units[self.members] = np.repeat(np.arange(len(self.starts)), self.counts)
        return self._rows_of(units[drawn])

    def _rows_of(self, units: Ints) -> tuple[Ints, Ints]:
        counts = self.counts[units]
        people = np.repeat(np.arange(len(units)), counts)
        offsets = self.starts[units] - (np.cumsum(counts) - counts)
        return self.members[np.arange(len(people)) + offsets[people]], people


def drawn_rows(sites: list[SimulatedSite], seed: int, repeat: int) -> tuple[list[Ints], list[Ints]]:
    """Each site's calibration rows and test rows. Every method and budget gets the same ones."""
    generator = np.random.default_rng([seed, 1, repeat])
    pairs = [site.draw(generator) for site in sites]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def noise_source(seed: int, repeat: int) -> np.random.Generator:
    """The randomness of one repeat's releases, independent of its rows."""
    return np.random.default_rng([seed, 2, repeat])
