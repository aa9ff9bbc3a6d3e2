"""Released contours, read at the outcomes of new rows and made consonant."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.contour import Contour, lift
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.conformal.prototype import PrototypeScore, distances, reach
from fedcredal.errors import InputError
from fedcredal.federation import scoring
from fedcredal.federation.bodies import Prototype
from fedcredal.federation.releases import Release
from fedcredal.federation.study import Study
from fedcredal.inputs import arrays
from fedcredal.types import Floats


def of_labels(
    study: Study,
    scorer: scoring.Scorer | None,
    outputs: Any,
    candidates: Any,
    contours: Sequence[Contour],
) -> Floats:
    """(rows, classes) or (rows, candidates)."""
    score = scoring.score_of(study, scorer)
    if isinstance(score, PrototypeScore):
        raise InputError("a prototype's rows are themselves the candidates: give only those")
    if isinstance(score, ClassScore) == (candidates is not None):
        raise InputError("give `candidates`, the labels to ask about, for regression only")
    if isinstance(score, ClassScore):
        matrix = scoring.output_matrix(study, outputs)
        values = np.empty(matrix.shape)
        for rows, block in scoring.checked_blocks(study, matrix):
            scores = score.every(block)
            if study.per_class:
                found = np.column_stack([g(s) for g, s in zip(contours, scores.T, strict=True)])
            else:
                found = contours[0](scores)
            values[rows] = lift(found, scores)
        return values
    matrix = scoring.checked_outputs(study, outputs)
    labels = np.atleast_2d(arrays.finite(arrays.numbers(candidates, "labels"), "labels"))
    if labels.ndim != 2 or len(labels) not in (1, len(matrix)) or not labels.size:
        raise InputError("candidates must have shape (candidates,) or (rows, candidates)")
    labels = np.broadcast_to(labels, (len(matrix), labels.shape[1]))
    values = contours[0](np.column_stack([score.of(matrix, label) for label in labels.T]))
    if isinstance(score, IntervalScore):
        values[labels == score.centre(matrix)[:, None]] = 1.0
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
    score = scoring.score_of(study, scorer)
    if not isinstance(score, PrototypeScore):
        raise InputError("p_values is for the score 'prototype': use contour")
    points = score.points(scoring.checked_outputs(study, outcomes))
    for release in releases:
        body = cast(Prototype, release.body)
        scores = distances(points, np.array(body.centre))
        values = body.steps.contour()(scores)
        if lifted:
            nearest = scores.min(initial=np.inf, keepdims=True)
            farthest = reach(nearest, release.rows, body.error) if body.error else nearest
            values[scores <= farthest] = 1.0
        yield values
