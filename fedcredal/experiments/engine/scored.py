"""Rows scored once, and what a rule achieves on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.auditing.counting import counted
from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.server.rule import Rule
from fedcredal.site.rows import SiteRows
from fedcredal.site.sample import scores_in
from fedcredal.study import scoring
from fedcredal.study.study import Study
from fedcredal.tasks.task import Cut
from fedcredal.types import Bools, Floats, Ints

ALERT_MEASURES = ("flagged", "specificity", "precision", "group_share")
MEASURES = ("coverage", "size", "threshold", "binds", "share", *ALERT_MEASURES)


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """A table's rows. `values` are what the site's step reads, and `prepared` is the task's."""

    study: Study
    rows: SiteRows
    values: Floats
    prepared: Floats | None
    scorer: scoring.Scorer | None

    @classmethod
    def of(cls, study: Study, rows: SiteRows, scorer: scoring.Scorer | None = None) -> "Scored":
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
