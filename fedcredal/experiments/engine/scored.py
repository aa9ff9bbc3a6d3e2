"""Rows scored once, and what a rule achieves on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.rows import count
from fedcredal.server.rule import Rule, flagged
from fedcredal.site.rows import SiteRows
from fedcredal.study import scoring
from fedcredal.study.study import Study
from fedcredal.types import Floats, Ints

MEASURES = ("coverage", "size", "threshold", "binds", "share", "flagged", "specificity")


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """A table's rows. `values` are what the site's step reads, and `every` each class's score."""

    study: Study
    rows: SiteRows
    values: Floats
    every: Floats | None
    scorer: scoring.Scorer | None

    @classmethod
    def of(cls, study: Study, rows: SiteRows, scorer: scoring.Scorer | None = None) -> "Scored":
        rows, score, every = (
            SiteRows(rows.outputs, rows.labels, None, rows.groups),
            study.scoring_with(scorer),
            None,
        )
        if isinstance(score, ClassScore):
            blocks = scoring.checked_blocks(study, rows.outputs)
            every = np.concatenate([score.every(block) for _, block in blocks])
        return cls(study, rows, rows.sample(study, scorer).values, every, scorer)

    @property
    def scores(self) -> Floats:
        return self.values[:, 0] if self.study.strata else self.values

    @property
    def strata(self) -> int:
        """How many thresholds a rule has."""
        return len(self.study.strata.listed) if self.study.strata else 1

    def measure(self, rule: Rule, test: Ints, site: Ints, out: Floats) -> None:
        """Fill (sites, strata, MEASURES) for the `test` rows, which are at these sites.

        A stratum that has no row at a site gets NaN.
        """
        covered, sizes, flags = self._outcomes(rule, test)
        counts = np.bincount(site, minlength=len(out))
        strata = self.values[test, 1].astype(np.int64) if self.study.strata else None
        cells = (
            site
            if strata is None
            else np.where(strata < 0, out[..., 0].size, site * self.strata + strata)
        )

        def in_cells(values: Any) -> Any:
            return np.bincount(cells, values, out[..., 0].size + 1)[:-1].reshape(len(out), -1)

        with np.errstate(invalid="ignore"):
            rows = in_cells(None)
            out[..., 0], out[..., 4] = in_cells(covered) / rows, rows / counts[:, None]
            out[..., 1] = (np.bincount(site, sizes, len(out)) / counts)[:, None]
            out[..., 2] = rule.thresholds
            if flags is not None and strata is not None:
                well = strata < 0
                cleared = np.bincount(site, well & ~flags, len(out)) / np.bincount(
                    site, well, len(out)
                )
                out[..., 5] = (np.bincount(site, flags, len(out)) / counts)[:, None]
                out[..., 6] = cleared[:, None]

    def _outcomes(self, rule: Rule, test: Ints) -> tuple[Any, ...]:
        labels: Any = self.rows.labels
        groups = None if self.rows.groups is None else self.rows.groups[test]
        if self.every is None and self.study.scoring.needs_scorer:
            thresholds = np.broadcast_to(rule.of_rows(groups), len(test))
            return self.scores[test] <= thresholds, thresholds, None  # It has no other size.
        if self.every is None:
            return rule.outcomes(self.rows.take(test))
        sets = rule.sets_of(self.every.take(test, axis=0), groups)
        flags = flagged(self.study, sets)
        sizes = count(sets) if flags is None else flags
        return sets[np.arange(len(test)), labels[test]], sizes, flags
