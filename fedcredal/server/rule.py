"""Thresholds, applied to checked rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore, passing, within
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.conformal.rows import count
from fedcredal.errors import InputError
from fedcredal.inputs.values import digest
from fedcredal.site.rows import SiteRows
from fedcredal.study import scoring
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Rule:
    """All that is needed to make regions: one threshold, or one for each stratum.

    `keeps_likeliest` puts the likeliest class in every set under `per_class` too, as predictors of
    format version 1 do.
    """

    study: Study
    thresholds: Floats
    keeps_likeliest: bool = False
    scorer: scoring.Scorer | None = None

    @property
    def fingerprint(self) -> str:
        return digest([self.study.fingerprint, self.thresholds.tolist(), self.keeps_likeliest])

    def sets(self, matrix: Floats, groups: Ints | None) -> Bools:
        score = self.study.scoring_with(self.scorer)
        if not isinstance(score, ClassScore):
            raise InputError("this study has no classes: use predict_interval, contour or p_values")
        sets = np.empty(matrix.shape, dtype=bool)

        def fill(rows: slice, block: Floats) -> None:
            if self.study.strata:
                own = None if groups is None else groups[rows]
                sets[rows] = self.sets_of(score.every(block), own)
            else:
                sets[rows] = score.region(block, float(self.thresholds[0]))

        scoring.for_each_block(self.study, matrix, fill)
        return sets

    def sets_of(self, scores: Floats, groups: Ints | None) -> Bools:
        """The sets, from every class's score."""
        strata = self.study.strata
        if not (strata and strata.by_class):
            return within(scores, np.reshape(self.of_rows(groups), (-1, 1)))
        if self.keeps_likeliest:
            return within(scores, self.thresholds)
        places = strata.positions[:-1]
        return passing(scores, self.thresholds[places], places >= 0)

    def intervals(self, matrix: Floats, groups: Ints | None) -> Floats:
        score = self.study.scoring
        if not isinstance(score, IntervalScore):
            raise InputError("the regions are not intervals: use predict_set, contour or p_values")
        return score.region(scoring.checked_outputs(self.study, matrix), self.of_rows(groups))

    def outcomes(self, rows: SiteRows) -> tuple[Bools, Floats, Bools | None]:
        """Whether each row is covered, its region's size, and whether it is flagged."""
        labels: Any = rows.labels
        if self.study.classes:
            sets = self.sets(rows.outputs, rows.groups)
            covered = sets[np.arange(len(sets)), labels]
            return covered, count(sets).astype(float), flagged(self.study, sets)
        if self.study.scoring.needs_scorer:  # Its regions need not be intervals.
            scores = self.study.scoring_with(self.scorer).calibration(rows.outputs, labels)
            return scores <= self.of_rows(rows.groups), np.full(len(rows), np.nan), None
        ends = self.intervals(rows.outputs, rows.groups)
        return (ends[:, 0] <= labels) & (labels <= ends[:, 1]), widths(self.study, ends), None

    def of_rows(self, groups: Ints | None) -> float | Floats:
        """A row in no listed group has no promise, and gets the widest region."""
        if groups is None:
            return float(self.thresholds[0])
        return np.append(self.thresholds, self.thresholds.max())[groups]


def flagged_classes(study: Study) -> Bools | None:
    """The listed classes, if some are not listed: a row is flagged if one is in its set."""
    if not (study.strata and study.strata.by_class):
        return None
    listed = study.strata.positions[:-1] >= 0
    return None if listed.all() else listed


def flagged(study: Study, sets: Bools) -> Bools | None:
    listed = flagged_classes(study)
    return None if listed is None else count(sets[:, listed]) > 0


def widths(study: Study, ends: Floats) -> Floats:
    """An interval's width; or if it is open at one end, its bound."""
    if is_open(study):
        return ends[:, int(study.side == "upper")]
    return ends[:, 1] - ends[:, 0]


def is_open(study: Study) -> bool:
    low, high = study.label_range or (-np.inf, np.inf)
    return bool(study.side) and np.isinf(low if study.side == "upper" else high)


def size_name(study: Study) -> str:
    """What a simulation measures a rule's cost in."""
    if study.classes:
        return "set size" if flagged_classes(study) is None else "share flagged"
    if study.scoring.needs_scorer:
        return "threshold"
    return f"{study.side} bound" if is_open(study) else "interval width"
