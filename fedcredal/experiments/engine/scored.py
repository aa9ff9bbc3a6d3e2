"""Rows scored once, and what a rule achieves on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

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
        rows, strata = self.rows.take(test), np.where(test < 0, -1, self.places[test])
        prepared = None if self.prepared is None else self.prepared.take(test, axis=0)
        cut = Cut(rule.thresholds, rows.groups)
        covered, _, flags = outcomes = rule.task.outcomes(rows.outputs, rows.labels, cut, prepared)
        sizes, counts = rule.task.cost(outcomes, cut), np.bincount(site, minlength=len(out))
        cells = np.where(strata < 0, out[..., 0].size, site * self.strata + strata)

        def in_cells(values: Any) -> Any:
            return np.bincount(cells, values, out[..., 0].size + 1)[:-1].reshape(len(out), -1)

        with np.errstate(invalid="ignore"):
            own = in_cells(None)
            out[..., 0], out[..., 4] = in_cells(covered) / own, own / counts[:, None]
            out[..., 1] = (np.bincount(site, sizes, len(out)) / counts)[:, None]
            out[..., 2] = rule.thresholds
            if flags is not None:
                out[..., -len(ALERT_MEASURES) :] = self._flagging(rows, flags, site, len(out))

    def _flagging(self, rows: SiteRows, flags: Bools, site: Ints, sites: int) -> Floats:
        """(sites, strata, ALERT_MEASURES). A stratum has the figures of its whole group."""
        listed: Any = self.study.task.flagged_classes
        cases, width = listed[rows.labels], len(self.study.groups or [None])
        group = 0 if rows.groups is None else rows.groups
        cells = np.where(group < 0, sites * width, site * width + group)

        def count(chosen: Bools | None) -> Any:
            return np.bincount(cells, chosen, sites * width + 1)[:-1].reshape(sites, width)

        everyone, flagged = count(None), count(flags)
        figures = [
            flagged / everyone,
            count(~cases & ~flags) / count(~cases),
            count(cases & flags) / flagged,
            everyone / np.bincount(site, minlength=sites)[:, None],
        ]
        return np.stack(figures, axis=-1).repeat(self.strata // width, axis=1)
