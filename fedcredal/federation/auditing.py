"""Checking a predictor on a site's own new rows. The result is not private."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.errors import InputError
from fedcredal.federation import scoring
from fedcredal.federation.audit_figures import Tally, tallies
from fedcredal.federation.ledger import Ledger
from fedcredal.federation.pooling import pooled_deviation
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.sample import checked_people, persons_of, prepare
from fedcredal.federation.study import PROTOTYPE, checked_alpha
from fedcredal.inputs import arrays
from fedcredal.inputs.names import name_of
from fedcredal.types import Bools, Floats, Ints

SIGNIFICANCE = 0.01
MOST_GROUPS = 1000
NOTICE = "These figures are exact and NOT private. They are for this site's own eyes."


@dataclass(frozen=True)
class Figure:
    """Coverage in one group, with its 95% interval. A figure not `promised` is descriptive.

    `low`: significantly below 1 - alpha, allowing for calibration variance. Only the overall figure
    and promised ones are tested. `mean_size` counts classes, or is an interval's width.
    """

    by: str | None
    group: str | None
    rows: int
    coverage: float
    interval: tuple[float, float]
    mean_size: float | None
    promised: bool
    p_value: float | None
    low: bool


@dataclass(frozen=True)
class Audit:
    """For the site's own eyes. `notes` say what would make the figures mislead."""

    target: float
    overall: Figure
    groups: tuple[Figure, ...]
    calibration_rows: bool
    notes: tuple[str, ...]

    @property
    def failed(self) -> bool:
        """Whether coverage is significantly low somewhere that the study promised it."""
        return any(figure.low and figure.promised for figure in (self.overall, *self.groups))


def audit(
    predictor: Predictor,
    outputs: Any,
    labels: Any = None,
    *,
    person: Any = None,
    by: Mapping[str, Any] | None = None,
    alpha: float | None = None,
    site: str | None = None,
    ledger: Ledger | None = None,
) -> Audit:
    """Coverage and mean size on labelled rows: overall, by class, and by each column in `by`.

    `by["site"]` says which site each row is from. `site` audits that site's own rule. With the
    site's `ledger`, its calibration rows are recognised for certain.
    """
    study = predictor.study
    arrays.check_aligned(outputs, labels, person, *(by or {}).values())
    matrix = scoring.output_matrix(study, outputs)
    if not len(matrix):
        raise InputError("there are no rows to audit")
    level = study.alpha if alpha is None else alpha
    covered, sizes, truth = _results(predictor, matrix, labels, level, site)
    people = None
    if study.unit == "person":
        people = checked_people(study, persons_of(study, outputs, person), len(matrix))
    columns = {name: _coded(name, values, len(matrix)) for name, values in (by or {}).items()}
    counts = {release.site: release.rows for release in predictor.releases}
    present = columns["site"][0] if "site" in columns else [site] if site else list(counts)
    known = {name: counts[name] for name in present if name in counts and site in (None, name)}
    pooled, noise = study.guarantee == "pooled", _rank_noise(predictor)
    calibration = sum(counts.values()) if pooled else min((known or counts).values())
    promised = len(known) == len(present)
    if pooled:
        promised = (
            promised and len(known) == len(counts) and ("site" in columns or len(counts) == 1)
        )

    # Each group's column, name, tally and, if it is promised, the rows behind its threshold.
    found: list[tuple[str, str, Tally, float | None]] = []
    if study.classes and truth is not None:
        for k, tally in tallies(covered, sizes, people, truth).items():
            rows = calibration * tally.rows / len(matrix) if study.per_class and promised else None
            found.append(("class", name_of(study.classes[k]), tally, rows))
    for column, (names, codes) in columns.items():
        for k, tally in tallies(covered, sizes, people, codes).items():
            rows = known.get(names[k]) if column == "site" and not pooled else None
            found.append((column, names[k], tally, rows))
    tests = sum(rows is not None for *_, rows in found)

    def figure(by: str | None, group: str | None, tally: Tally, rows: float | None) -> Figure:
        p = None if rows is None else tally.p_value(level, rows, noise)
        size = None if np.isnan(tally.mean_size) else tally.mean_size
        low = p is not None and p <= SIGNIFICANCE / (tests if by else 1)
        vouched = rows is not None if by else promised
        return Figure(
            by, group, tally.rows, tally.coverage, tally.interval(), size, vouched, p, low
        )

    everyone = tallies(covered, sizes, people, np.zeros(len(matrix), dtype=np.int64))[0]
    reuse = _reuse(predictor, matrix, labels, people, columns.get("site"), list(known), ledger)
    notes = [reuse] if reuse else []
    if pooled:
        notes.append("The guarantee is `pooled`: single sites are NOT covered.")
    if strangers := [name for name in present if name not in known]:
        notes.append(f"This rule promises nothing at: {', '.join(map(repr, strangers[:20]))}.")
    groups = tuple(figure(*group) for group in found)
    overall = figure(None, None, everyone, calibration)
    return Audit(round(1 - level, 12), overall, groups, bool(reuse), tuple(notes))


def _results(
    predictor: Predictor, matrix: Floats, labels: Any, alpha: float, site: str | None
) -> tuple[Bools, Floats, Any]:
    """Whether each row is covered, the size of its region, and its checked label."""
    study = predictor.study
    if study.score == PROTOTYPE:
        inside = predictor.p_values(matrix, site=site) > checked_alpha(alpha)
        return inside, np.full(len(matrix), np.nan), None
    if labels is None:
        raise InputError("an audit needs each row's label")
    truth: Any = scoring.checked_labels(study, labels, len(matrix))
    if study.classes:
        sets = predictor.predict_set(matrix, alpha=alpha, site=site)
        return sets[np.arange(len(sets)), truth], sets.sum(axis=1).astype(float), truth
    if predictor.scorer:  # Its regions need not be intervals.
        threshold = predictor.threshold(alpha=alpha, site=site)
        scores = prepare(study.replace(unit="row"), matrix, truth, scorer=predictor.scorer).values
        return scores <= threshold, np.full(len(matrix), np.nan), truth
    low, high = predictor.predict_interval(matrix, alpha=alpha, site=site).T
    return (low <= truth) & (truth <= high), high - low, truth


def _coded(column: str, values: Any, rows: int) -> tuple[list[str], Ints]:
    cells = np.asarray(values, dtype=object)
    if cells.shape != (rows,):
        raise InputError(f"{column!r} must have one value for each of the {rows:,} rows")
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(str(cell), len(seen)) for cell in cells.tolist()])
    if len(seen) > MOST_GROUPS:
        raise InputError(f"{column!r} has more than {MOST_GROUPS:,} values. Group them into bands")
    names, merged = np.unique([name_of(cell) for cell in seen], return_inverse=True)
    return names.tolist(), merged[codes]


def _rank_noise(predictor: Predictor) -> float:
    """A generous deviation, in rows, of how far noise may put the threshold below the exact one."""
    study = predictor.study
    if not study.private or study.guarantee == "superset":
        return 0.0
    if study.guarantee == "pooled":
        return pooled_deviation(study, len(predictor.releases))
    return 5 / min(release.epsilon or np.inf for release in predictor.releases) + 1


def _reuse(
    predictor: Predictor,
    matrix: Floats,
    labels: Any,
    people: Ints | None,
    sites: tuple[list[str], Ints] | None,
    candidates: list[str],
    ledger: Ledger | None,
) -> str | None:
    """Says so if the rows are, or look like, those that a site calibrated on."""
    study, effect = predictor.study, "Coverage on them says nothing about new rows"
    recorded = {e.site for e in ledger.entries() if e.study == study.fingerprint} if ledger else ()
    for release in predictor.releases:
        if release.site not in candidates:
            continue
        own: Any = sites[1] == sites[0].index(release.site) if sites else slice(None)
        person = None if people is None else people[own]
        if ledger and release.site in recorded:
            truth = None if labels is None else np.asarray(labels, dtype=object)[own]
            sample = prepare(study, matrix[own], truth, person=person, scorer=predictor.scorer)
            if ledger.calibrated_on(study, sample, release.site):
                return f"These are the calibration rows of site {release.site!r}. {effect}."
        elif release.rows == len(matrix[own] if person is None else np.unique(person)):
            return (
                f"These are as many as the calibration rows of site {release.site!r}, so they are "
                f"probably the same rows. {effect}."
            )
    return None
