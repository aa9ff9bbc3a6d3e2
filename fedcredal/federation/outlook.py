"""What one guarantee would give at a site of a known size."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedcredal.conformal.contour import rank
from fedcredal.federation.feasibility import least_epsilon, least_rows
from fedcredal.federation.methods import method_for
from fedcredal.federation.pooling import least_pooled_rows, pooled_deviation
from fedcredal.federation.study import PROTOTYPE, Study

# A release is useful if privacy takes at most this part of alpha: 92.5% coverage for 90%.
USEFUL = 0.25
# Noise on a sum of losses or on a centre may add this part of the `cap` or `radius` besides.
_USEFUL_WIDENING = 0.1
# The margin of one deviation, and about half as much again from the running maximum.
_POOLED_OVERSHOOT = 1.5


@dataclass(frozen=True)
class Outlook:
    """One guarantee at the smallest site; for `pooled`, over all the sites' rows.

    `coverage` is what to expect there, and `overshoot` the rows by which the threshold passes the
    exact one. Both are None if no informative release is possible, or if no size is known.
    `least_*` make a release possible, and `useful_*` make it useful, each on its own. `note` says
    what the figures leave out.
    """

    guarantee: str
    rows: int | None
    coverage: float | None
    overshoot: float | None
    useful: bool
    least_rows: int | None
    useful_rows: int | None
    least_epsilon: float | None
    useful_epsilon: float | None
    note: str | None


def is_wasteful(study: Study, rows: int) -> bool:
    """Whether a site's private release, though informative, falls short of useful."""
    return study.private and study.guarantee != "pooled" and not _is_useful(study, rows, 1)


def _is_useful(study: Study, rows: int, sites: int) -> bool:
    if (method := method_for(study, rows)) and method.widening > _USEFUL_WIDENING:
        return False
    overshoot = _overshoot(study, rows, sites)
    allowed = USEFUL * study.alpha * (_calibrating(study, rows) + 1)
    return overshoot is not None and overshoot <= allowed


def _note(study: Study, rows: int | None, sites: int) -> str | None:
    if study.guarantee == "pooled":
        return f"figures are for {sites:,} site(s) taken together. Single sites are NOT covered"
    method = method_for(study, rows) if rows else None
    widened = study.score == PROTOTYPE and study.guarantee == "superset"
    floor = "the coverage is a floor, and is usually well exceeded"
    notes = [floor] * (widened or study.contour == "evalue")
    return "; ".join([*notes, *([method.cost] if method and method.cost else [])]) or None


def _overshoot(study: Study, rows: int, sites: int) -> float | None:
    if study.guarantee == "pooled":
        enough = rows >= least_pooled_rows(study, sites)
        return _POOLED_OVERSHOOT * pooled_deviation(study, sites) + sites - 1 if enough else None
    method = method_for(study, rows)
    if method is None or not rank(study.alpha, _calibrating(study, rows)):
        return None
    if method.forecast is None:
        return 0.0
    levels, overshoots = method.forecast.levels, method.forecast.overshoots
    reached = max(k for k, level in enumerate(levels) if level <= study.alpha)
    return max(overshoots[reached] + (study.alpha - levels[reached]) * rows, 0.0)


def _calibrating(study: Study, rows: int) -> int:
    """The rows behind one threshold. Classes are taken to be of equal size."""
    return rows // len(study.classes or ()) if study.per_class else rows


def _coverage(study: Study, rows: int, overshoot: float | None) -> float | None:
    if overshoot is None:
        return None
    rows = _calibrating(study, rows)
    return min(1 - (rank(study.alpha, rows) - overshoot) / (rows + 1), 1.0)


def outlook_of(study: Study, sizes: Sequence[int], sites: int) -> Outlook:
    def possible(study: Study, rows: int) -> bool:
        return _overshoot(study, rows, sites) is not None

    def useful(study: Study, rows: int) -> bool:
        return _is_useful(study, rows, sites)

    rows = min(sizes, default=None)
    if sizes and study.guarantee == "pooled":
        rows = sum(sizes) + min(sizes) * max(sites - len(sizes), 0)
    overshoot = _overshoot(study, rows, sites) if rows else None
    return Outlook(
        study.guarantee,
        rows,
        _coverage(study, rows or 0, overshoot),
        overshoot,
        bool(rows and useful(study, rows)),
        least_rows(study, possible),
        least_rows(study, useful),
        least_epsilon(study, rows, possible) if rows and study.private else None,
        least_epsilon(study, rows, useful) if rows and study.private else None,
        _note(study, rows, sites),
    )


def expected_coverage(study: Study, rows: int) -> float | None:
    """Under a site's own rule; None if it cannot answer."""
    return _coverage(study, rows, _overshoot(study, rows, 1))
