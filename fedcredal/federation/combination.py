"""The sites' contours combined into one, and the record of which site binds."""

from collections.abc import Sequence

import numpy as np

from fedcredal.conformal.contour import Contour, StepContour, envelope
from fedcredal.conformal.evalues import EValueContour
from fedcredal.credal.hull import Hull
from fedcredal.federation.bodies import Counts, pooled_contour
from fedcredal.federation.releases import Release
from fedcredal.federation.study import PROTOTYPE, Study
from fedcredal.federation.values import Level, Name, Value
from fedcredal.types import Floats

_SOLVER_TOLERANCE = 1e-7


class Bound(Value):
    """A level's region: its threshold (null: everything), and the site that makes it so wide.

    `left_out` is the hull's upper probability of the scores above the threshold. `label` is the
    position of the class, under `per_class`. No site binds under `pooled`. A prototype's region
    is a union of balls: the threshold is their largest radius, and `left_out` an upper bound.
    """

    level: Level
    label: int | None = None
    threshold: float | None
    left_out: float
    site: Name | None


def members(study: Study, releases: Sequence[Release]) -> dict[str | None, tuple[Contour, ...]]:
    """The contours whose credal sets the hull spans: each site's, or the one pooled contour."""
    if study.guarantee != "pooled":
        return {release.site: release.contours() for release in releases}
    bodies = [release.body for release in releases if isinstance(release.body, Counts)]
    rows = sum(release.rows for release in releases)
    return {None: (pooled_contour(bodies, rows, releases[0].epsilon),)}


def highest(contours: Sequence[Contour]) -> Contour:
    """The pointwise maximum: the contour of the hull's upper probability."""
    if evalues := [contour for contour in contours if isinstance(contour, EValueContour)]:
        return EValueContour.highest(evalues)
    return envelope([contour for contour in contours if isinstance(contour, StepContour)])


def bounds(study: Study, spanned: dict[str | None, tuple[Contour, ...]]) -> tuple[Bound, ...]:
    """Solve for the upper probability of what each level's region leaves out."""
    found: list[Bound] = []
    for label, contours in enumerate(zip(*spanned.values(), strict=True)):
        levels = _levels(study, contours)
        by_site = np.array([[contour.threshold(level) for level in levels] for contour in contours])
        thresholds = by_site.max(axis=0)
        if study.score == PROTOTYPE:
            beyond = np.nextafter(by_site, np.inf)
            outside = [g(s) * np.isfinite(s) for g, s in zip(contours, beyond, strict=True)]
            left_out = np.max(outside, axis=0)
        else:
            left_out = _left_out(contours, levels, thresholds)
        names = list(spanned)
        found += [
            Bound(
                level=level,
                label=label if study.per_class else None,
                threshold=threshold if threshold < np.inf else None,
                left_out=mass,
                site=names[site],
            )
            for level, threshold, mass, site in zip(
                levels, thresholds, left_out, by_site.argmax(axis=0), strict=True
            )
        ]
    return tuple(found)


def _left_out(contours: Sequence[Contour], levels: list[float], thresholds: Floats) -> Floats:
    # Cells of scores lie between the thresholds. A site's contour peaks at a cell's low end.
    edges = np.unique(thresholds[np.isfinite(thresholds)])
    lows = np.nextafter(edges, np.inf)
    cells = np.array([np.append(1.0, contour(lows)) for contour in contours])
    left_out = np.append(-np.inf, edges) >= thresholds[:, None]
    closed_form = (cells.max(axis=0) * left_out).max(axis=1)
    solved = Hull.of_contours(np.unique(cells, axis=0)).upper_expectations(left_out)
    if np.abs(solved - closed_form).max() > _SOLVER_TOLERANCE or (closed_form > levels).any():
        raise ArithmeticError("the hull's upper probabilities do not match their closed form")
    return closed_form


def _levels(study: Study, contours: Sequence[Contour]) -> list[float]:
    """The union of the ladders' levels. Other contours have too many to list."""
    levels = {study.alpha, *(study.levels or ())}
    if study.private and study.guarantee != "pooled":
        for contour in contours:
            if isinstance(contour, StepContour):
                levels.update(contour.levels.tolist())
    return sorted(levels)
