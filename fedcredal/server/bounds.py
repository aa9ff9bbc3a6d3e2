"""The hull's region at each level, and the record of which member makes it so wide."""

from collections.abc import Sequence

import numpy as np

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.credal.hull import Hull
from fedcredal.inputs.values import Level, Name, Value
from fedcredal.server.members import Member, highest
from fedcredal.study.study import Study
from fedcredal.types import Floats

_SOLVER_TOLERANCE = 1e-7


class Bound(Value):
    """A level's region: its threshold (null: everything), and the site or pool that sets it.

    `left_out` is the hull's upper probability of the scores above the threshold. `label` is the
    stored name of `stratum`. No site binds under `pooled`. A prototype's region
    is a union of balls: the threshold is their largest radius, and `left_out` an upper bound.
    """

    level: Level
    label: int | None = None
    threshold: float | None
    left_out: float
    site: Name | None

    @property
    def stratum(self) -> int:
        return self.label or 0


def bounds(study: Study, members: Sequence[Member]) -> tuple[Bound, ...]:
    """Solve for the upper probability of what each level's region leaves out."""
    found: list[Bound] = []
    names = [None if m.name == study.roster.open_pool else m.name for m in members]
    for stratum, alpha in enumerate(study.strata.levels):
        contours = [member.contours[stratum] for member in members]
        levels = _levels(study, alpha, [m.contours[stratum] for m in members if not m.pooled])
        by_member = np.array(
            [[contour.threshold(level) for level in levels] for contour in contours]
        )
        hull = highest(contours)
        thresholds = np.array([hull.threshold(level) for level in levels])
        if study.scoring.labelled:
            left_out = _left_out(contours, levels, thresholds)
        else:  # Each member measures the distance to its own centre.
            beyond = np.nextafter(by_member, np.inf)
            outside = [g(s) * np.isfinite(s) for g, s in zip(contours, beyond, strict=True)]
            left_out = np.max(outside, axis=0)
        found += [
            Bound(
                level=level,
                label=stratum if study.strata.divided else None,
                threshold=threshold if threshold < np.inf else None,
                left_out=mass,
                site=names[member],
            )
            for level, threshold, mass, member in zip(
                levels, thresholds, left_out, by_member.argmax(axis=0), strict=True
            )
        ]
    return tuple(found)


def _left_out(contours: Sequence[Contour], levels: list[float], thresholds: Floats) -> Floats:
    # Cells of scores lie between the thresholds. A member's contour peaks at a cell's low end.
    edges = np.unique(thresholds[np.isfinite(thresholds)])
    lows = np.nextafter(edges, np.inf)
    cells = np.array([np.append(1.0, contour(lows)) for contour in contours])
    left_out = np.append(-np.inf, edges) >= thresholds[:, None]
    closed_form = (cells.max(axis=0) * left_out).max(axis=1)
    solved = Hull.of_contours(np.unique(cells, axis=0)).upper_expectations(left_out)
    if np.abs(solved - closed_form).max() > _SOLVER_TOLERANCE or (closed_form > levels).any():
        raise ArithmeticError("the hull's upper probabilities do not match their closed form")
    return closed_form


def _levels(study: Study, alpha: float, of_sites: Sequence[Contour]) -> list[float]:
    """The union of the ladders' levels. Other contours have too many to list."""
    levels = {alpha, *(study.levels or ())}
    for contour in of_sites if study.private else ():
        if isinstance(contour, StepContour):
            levels.update(contour.levels.tolist())
    return sorted(levels)
