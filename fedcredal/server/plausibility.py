"""Released contours, read at the outcomes of new rows and made consonant."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.conformal.prototype import PrototypeScore, distances, reach
from fedcredal.conformal.rows import least
from fedcredal.errors import InputError
from fedcredal.inputs import arrays
from fedcredal.schemes.prototype import Ball
from fedcredal.server.rule import Rule
from fedcredal.study import scoring
from fedcredal.study.release import Release
from fedcredal.study.study import Study
from fedcredal.types import Bools, Floats, Ints


def of_labels(
    rule: Rule,
    contours: Sequence[Contour],
    matrix: Floats,
    candidates: Any,
    groups: Ints | None,
    lifted_by: Sequence[Contour] | None = None,
) -> Floats:
    """(rows, classes) or (rows, candidates).

    Under `per_class`, the class that is lifted to 1 is the most plausible one in the `rule`'s set,
    by the contours `lifted_by`. Otherwise it is the label of least score.
    """
    study = rule.study
    score: Any = study.scoring_with(rule.scorer)
    if not score.labelled:
        raise InputError("a prototype's rows are themselves the candidates: give only those")
    if isinstance(score, ClassScore) == (candidates is not None):
        raise InputError("give `candidates`, the labels to ask about, for regression only")
    if isinstance(score, ClassScore):
        values = np.empty(matrix.shape)

        def fill(rows: slice, block: Floats) -> None:
            own = None if groups is None else groups[rows]
            values[rows] = of_classes(rule, contours, score.every(block), own, lifted_by)

        scoring.for_each_block(study, matrix, fill)
        return values
    matrix = scoring.checked_outputs(study, matrix)
    labels = np.atleast_2d(arrays.finite(arrays.numbers(candidates, "labels"), "labels"))
    if labels.ndim != 2 or len(labels) not in (1, len(matrix)) or not labels.size:
        raise InputError("candidates must have shape (candidates,) or (rows, candidates)")
    labels = np.broadcast_to(labels, (len(matrix), labels.shape[1]))
    values = _by_group(contours, np.column_stack([score.of(matrix, y) for y in labels.T]), groups)
    if isinstance(score, IntervalScore) and not score.side:
        values[labels == score.centre(matrix)[:, None]] = 1.0
    if study.label_range:
        values[labels != labels.clip(*study.label_range)] = 0.0
    return values


def of_classes(
    rule: Rule,
    contours: Sequence[Contour],
    scores: Floats,
    groups: Ints | None,
    lifted_by: Sequence[Contour] | None = None,
) -> Floats:
    """(rows, classes), from every class's score."""
    by_class = rule.study.strata and rule.study.strata.by_class
    values = (
        _by_class(rule.study, contours, scores) if by_class else _by_group(contours, scores, groups)
    )
    lifted: Bools = scores == least(scores)
    if by_class and not rule.keeps_likeliest:
        guide = values if lifted_by is None else _by_class(rule.study, lifted_by, scores)
        guide = np.where(rule.sets_of(scores, None), -guide, 1.0)
        lifted = guide == least(guide)
    return np.maximum(values, lifted, out=values)


def _by_class(study: Study, contours: Sequence[Contour], scores: Floats) -> Floats:
    """A class that is not listed has no contour, and gets 0."""
    assert study.strata
    values = np.zeros(scores.shape)
    for contour, k in zip(contours, np.flatnonzero(study.strata.positions >= 0), strict=True):
        values[:, k] = contour(scores[:, k])
    return values


def _by_group(contours: Sequence[Contour], scores: Floats, groups: Ints | None) -> Floats:
    """A row in no listed group gets the highest contour."""
    if groups is None:
        return contours[0](scores)
    values = np.zeros(scores.shape)
    for k, contour in enumerate(contours):
        own = (groups == k) | (groups < 0)
        values[own] = np.maximum(values[own], contour(scores[own]))
    return values


def of_points(
    study: Study,
    scorer: scoring.Scorer | None,
    outcomes: Any,
    releases: Sequence[Release],
    *,
    lifted: bool,
) -> Iterator[Floats]:
    """Each site's contour at the outcomes, for the score `prototype`.

    If `lifted`, every outcome that the site's exact contour could lift is raised to 1.
    """
    score = study.scoring_with(scorer)
    if not isinstance(score, PrototypeScore):
        raise InputError("p_values is for the score 'prototype': use contour")
    points = score.points(scoring.checked_outputs(study, outcomes))
    for release in releases:
        body = release.body
        assert isinstance(body, Ball)
        scores = distances(points, np.array(body.centre))
        values = body.steps.contour()(scores)
        if lifted:
            nearest = scores.min(initial=np.inf, keepdims=True)
            farthest = reach(nearest, release.rows, body.error) if body.error else nearest
            values[scores <= farthest] = 1.0
        yield values
