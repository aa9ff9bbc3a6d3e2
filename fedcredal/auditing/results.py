"""What an audit finds."""

from dataclasses import dataclass
from typing import Literal

NOTICE = "These figures have no noise and are NOT private. They are for this site's own eyes."


@dataclass(frozen=True)
class Figure:
    """Coverage in one group, with its 95% interval. A figure not `promised` is descriptive.

    In `coverage` people weigh equally, if they are the unit, and a pool's sites as they did in its
    calibration. In `row_coverage` rows weigh equally. A censored row that may or may not be
    covered counts as a half, and the interval reaches to where all or none of those are.
    `low`: significantly below `target`, allowing for calibration variance. Only the overall figure
    and promised ones are tested. `mean_size` counts classes, or is an interval's width. If the
    study flags rows, `flagged` is their share, `sensitivity` their share among the listed classes,
    `specificity` the share of the other classes that is not flagged, and `precision` the positive
    predictive value: the share of the flagged rows that are of a listed class.

    Where a rule may abstain, `rows` are those that it answers, `coverage` is the share of those
    answers that is right, and `decided` the share of all rows that they are. A class is an answer.
    For a member's stratum, `decided` is a share of all that member's rows.
    """

    by: str | None
    group: str | None
    rows: int
    coverage: float
    row_coverage: float
    interval: tuple[float, float]
    mean_size: float | None
    promised: bool
    p_value: float | None
    low: bool
    target: float
    flagged: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    precision: float | None = None
    decided: float | None = None


@dataclass(frozen=True)
class Finding:
    """A site's verdict on its own rows, in one stratum if the study has strata.

    `cases` are the rows or people that count: for an alert, those of the listed class, whose
    `coverage` is its sensitivity. That is `met` if its 95% interval lies at or above `target`, and
    `low` if it is significantly below. If it is `unclear`, then `cases_needed` in all would give a
    verdict four times in five, were the true coverage `assumed`. At this table's mix, they come
    with `rows_needed` rows.

    An outsider's `low` always `fails` the audit. A member's does where its rows were promised
    nothing, and chance in the calibration cannot explain it.
    """

    stratum: str | None
    cases: int
    coverage: float | None
    interval: tuple[float, float]
    target: float
    verdict: Literal["met", "low", "unclear"]
    assumed: float | None = None
    cases_needed: int | None = None
    rows_needed: int | None = None
    fails: bool = False


@dataclass(frozen=True)
class Audit:
    """The result of `audit`, for the site's own eyes.

    `notes` say what would make the figures mislead. `findings` judge the rows as they are, whether
    or not they were `promised` anything. `outside` says that they were audited as an outsider's.
    """

    target: float
    overall: Figure
    groups: tuple[Figure, ...]
    calibration_rows: bool
    notes: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    promised: bool = False
    outside: bool = False

    @property
    def failed(self) -> bool:
        """Whether coverage is significantly low where it was promised, or a finding `fails`."""
        low = any(figure.low and figure.promised for figure in (self.overall, *self.groups))
        return low or any(finding.fails for finding in self.findings)

    @property
    def unclear(self) -> bool:
        """Whether an outsider's rows show neither that every target is met nor that one is not."""
        met = all(own.verdict == "met" and not self.calibration_rows for own in self.findings)
        return self.outside and not (met or self.failed)
