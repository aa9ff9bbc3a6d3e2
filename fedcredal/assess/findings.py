"""What an audit finds, as values and as tables and paragraphs."""

import re
from dataclasses import dataclass
from typing import Literal

from fedcredal.study.study import Study
from fedcredal.study.wording import Row, Table, measure, shown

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
        met = all(each.verdict == "met" and not self.calibration_rows for each in self.findings)
        return self.outside and not (met or self.failed)


def passages(result: Audit, study: Study) -> list[Table | str]:
    """The figures, how to read them, and the verdicts."""
    every, words = [result.overall, *result.groups], study.task.words
    flagging = [figure for figure in every if figure.flagged is not None]
    # The coverage of a listed class is its sensitivity. That of any other rows would mislead.
    figures = [figure for figure in every if not flagging or _is_of_cases(figure, study)]
    parts = [
        flagging and _flagging(flagging),
        flagging
        and "PPV, the positive predictive value, is the share of flagged rows that are cases.",
        _table(figures, study, sized=not flagging)
        if figures
        else f"No row is of a listed class, so {words.measure} cannot be measured.",
        words.counted,
        study.unit == "person"
        and "As promised, people weigh equally, except in the column `of all rows`.",
        any(not figure.promised for figure in figures)
        and "Descriptive: the study promises nothing for that group on its own.",
        *_verdicts(result, figures, study),
    ]
    return [part for part in parts if part and isinstance(part, Table | str)]


def _table(figures: list[Figure], study: Study, *, sized: bool) -> Table:
    words = study.task.words
    columns = {
        words.unit or "rows": [f"{figure.rows:,}" for figure in figures],
        words.measure: [shown(figure.coverage) for figure in figures],
        "95% interval": ["{:.1%} to {:.1%}".format(*figure.interval) for figure in figures],
    }
    if study.unit == "person":
        columns["of all rows"] = [shown(figure.row_coverage) for figure in figures]
    if study.task.abstains:
        columns[words.size] = [shown(figure.decided) for figure in figures]
    elif sized:
        columns[words.size] = [shown(figure.mean_size, ".4g") for figure in figures]
    rows = [
        Row(
            _name(f, words.class_noun),
            cells,
            _mark(f, study),
            "promised" if f.promised else "descriptive",
        )
        for f, *cells in zip(figures, *columns.values(), strict=True)
    ]
    return Table(["", *columns], rows)


def _flagging(figures: list[Figure]) -> Table:
    rows = [
        Row(
            _name(f),
            [f"{f.rows:,}", *map(shown, (f.sensitivity, f.flagged, f.precision, f.specificity))],
        )
        for f in figures
    ]
    return Table(["", "rows", "sensitivity", "flagged", "PPV", "specificity"], rows)


def _verdicts(result: Audit, figures: list[Figure], study: Study) -> list[str]:
    if result.calibration_rows and not result.failed:
        return ["No verdict: these rows are not new."]
    rate, found = measure(study), [_in_words(finding, study) for finding in result.findings]
    if not (targets := {figure.target for figure in figures if figure.promised}):
        rests = "the verdict rests on them alone" if found else "there is no verdict"
        return [f"The predictor promises nothing for these rows on their own, so {rests}.", *found]
    below = "significantly below " + (
        f"{100 * min(targets):g}%" if len(targets) == 1 else "its target"
    )
    if any(figure.low and figure.promised for figure in (result.overall, *result.groups)):
        return [f"LOW: {rate} is {below}. Are the model and population the same?", *found]
    return [
        f"Where it was promised, {rate} is not {below}, allowing for calibration variance.",
        *found,
    ]


def _in_words(finding: Finding, study: Study) -> str:
    unit = study.task.words.unit or study.units
    rate = measure(study) + (f" for {finding.stratum}" if finding.stratum else "")
    target, among = f"{100 * finding.target:g}%", f"{finding.cases:,} {unit}"
    if finding.verdict == "met":
        return f"MET: {among} show that {rate} is at least {target}."
    if finding.verdict == "low":
        excuse = "" if finding.fails else " This finding alone does not fail the audit."
        return f"LOW: {among} show that {rate} is significantly below {target}.{excuse}"
    rows = finding.rows_needed
    within = f" (about {rows:,} rows)" if rows and rows != finding.cases_needed else ""
    return (
        f"UNCLEAR: {among} cannot show whether {rate} reaches {target}. If it is "
        f"{finding.assumed:.1%}, then {finding.cases_needed:,} {unit} in all{within} would give "
        "a verdict four times in five."
    )


def _is_of_cases(figure: Figure, study: Study) -> bool:
    listed = [s.name for s in study.strata.classes.listed] if study.strata.classes else []
    return figure.flagged is None and (figure.by != "class" or figure.group in listed)


def _name(figure: Figure, class_noun: str = "class") -> str:
    if figure.by is None:
        return "overall"
    by = re.sub(r"^((site|pool), )?class(?=$| and group$)", rf"\1{class_noun}", figure.by)
    return f"{by} = {figure.group or '(blank)':.60}"


def _mark(figure: Figure, study: Study) -> str:
    """Rows that mix classes with different targets have none of their own."""
    has_target = len(set(study.strata.levels)) == 1 or "class" in (figure.by or "")
    below = has_target and figure.interval[1] < figure.target
    return "low" if figure.low else "below" if below else ""
