"""A predictor's rule as one standard SELECT, which adds the columns that `predict` would."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import exp, inf, isfinite

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.interval_scores import Absolute, Cqr, IntervalScore, Normalized, Ratio
from fedcredal.data.names import name_of
from fedcredal.errors import InputError
from fedcredal.server.predictor import Predictor
from fedcredal.server.rule import Rule
from fedcredal.study.layout import enough_alone, output_headers
from fedcredal.study.tasks.class_sets import ClassSets, LikeliestSets, spelled
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.tasks.intervals import Intervals, Targets
from fedcredal.types import Floats

MOST_CLASSES = 50
MOST_GROUPS = 200
# A table of SQL has no infinity, so an open end is NULL.
_OPEN = "CAST(NULL AS DOUBLE PRECISION)"
_FALSE = "1 = 0"
_TRUTH_VALUES = {"true": ("True", "TRUE", "1"), "false": ("False", "FALSE", "0")}


@dataclass(frozen=True)
class Query:
    """`table` is a name, after any schema. `headers` renames the outputs and the `group`.

    With two classes, `only` says that the table has just that one's probability. So does giving
    a header for just one of them.
    """

    predictor: Predictor
    table: Sequence[str]
    headers: Mapping[str, str] = field(default_factory=dict)
    only: str | None = None
    alpha: float | None = None
    site: str | None = None
    prefix: str = ""

    def text(self) -> str:
        """A row with an output that is NULL, or no number, gets NULL in every new column."""
        task, groups = self._rule.task, self._rule.study.groups or ()
        added = [*task.headers, *["risk_low", "risk_high"] * isinstance(task, Decisions)]
        # The last of these is for a row in no listed group, or for every row if there are none.
        by_group = [self._cells(group) for group in (*range(len(groups)), -1)]
        # SQLite would cast a blank, or any other text, to 0.
        unknown = " OR ".join(
            f"{column} IS NULL OR {column} <> CAST({column} AS DOUBLE PRECISION)"
            for column in self._read
        )
        tests = [unknown, *map(self._in_group, groups)]
        columns = [
            f"{_case(zip(tests, ['NULL', *cells], strict=False), cells[-1], indent=4)} AS "
            + _quoted(self.prefix + name, '"')
            for name, *cells in zip(added, *by_group, strict=True)
        ]
        table = ".".join(_quoted(name, '"') for name in self.table)
        return (
            f"-- fedcredal-query: the rule {self._rule.fingerprint[:12]}\n"
            "SELECT\n  t.*,\n  " + ",\n  ".join(columns) + f"\nFROM {table} t\n"
        )

    @cached_property
    def _rule(self) -> Rule:
        study = self.predictor.study
        task, score = study.task, study.scoring
        by_cutoff = isinstance(score, ClassScore) and score.by_own_probability
        sets = isinstance(task, Decisions) or (isinstance(task, ClassSets) and by_cutoff)
        if not (sets or isinstance(task, Intervals | Targets)):
            raise InputError(
                f"the score {study.score!r} cannot be exported: a query serves intervals, and "
                "the scores `lac`, `nll` and `precision`. Use `predict`"
            )
        if score.logits:
            raise InputError("a study of `logits` cannot be exported. Use `predict`")
        if len(study.classes or ()) > MOST_CLASSES or len(study.groups or ()) > MOST_GROUPS:
            raise InputError(
                f"a query takes at most {MOST_CLASSES} classes and {MOST_GROUPS} groups. Use "
                "`predict`"
            )
        return self.predictor.rule(self.alpha, self.site)

    @cached_property
    def _only(self) -> int | None:
        """The position of the one output that is read, if the others follow from it."""
        study = self._rule.study
        alone = {name_of((study.scoring.columns or ())[k]): k for k in enough_alone(study)}
        if self.only is None:
            renamed = [alone[name] for name in map(name_of, self.headers) if name in alone]
            return renamed[0] if len(renamed) == 1 else None
        if name_of(self.only) not in alone:
            raise InputError(f"{self.only!r} is not an output that is enough by itself")
        return alone[name_of(self.only)]

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns of outputs, which the query reads."""
        renamed = {name: header for name, header in self.headers.items() if name != "group"}
        headers = output_headers(self._rule.study, renamed)
        return headers if self._only is None else [headers[self._only]]

    @cached_property
    def _read(self) -> list[str]:
        return ["t." + _quoted(header, '"') for header in self.columns]

    @cached_property
    def _outputs(self) -> list[str]:
        """Each of the study's outputs, as a number."""
        outputs = [f"CAST({column} AS DOUBLE PRECISION)" for column in self._read]
        if self._only is None:
            return outputs
        other = f"(1 - {outputs[0]})" if self._rule.study.classes else outputs[0]
        return [other, outputs[0]] if self._only else [outputs[0], other]

    def _in_group(self, group: str) -> str:
        """A column of numbers or truth values may spell the group in its own way."""
        name, listed = name_of(group), set(map(name_of, self._rule.study.groups or ()))
        others = [other for other in _TRUTH_VALUES.get(name, ()) if other not in listed]
        spellings = [name, *others, *[f"{name}.0"] * (name_of(f"{name}.0") == name)]
        column = _quoted(self.headers.get("group", "group"), '"')
        return f"TRIM(CAST(t.{column} AS VARCHAR(1000))) IN ({', '.join(map(_quoted, spellings))})"

    def _cells(self, group: int) -> list[str]:
        """The new columns for the rows of one group."""
        rule, task = self._rule, self._rule.task
        groups = np.array([group]) if rule.study.groups else None
        thresholds = np.ravel(task.strata.thresholds_of(rule.thresholds, groups))
        if isinstance(task, Decisions):
            promised = group >= 0 or groups is None
            decided = _decisions(task, self._outputs, np.where(promised, thresholds, inf))
            return [*decided, *self._risks(group)]
        if isinstance(task, ClassSets):
            return _sets(task, self._outputs, thresholds)
        threshold = float(thresholds[0])
        if isinstance(task, Intervals):
            return _interval(task.score, self._outputs, threshold)
        assert isinstance(task, Targets)
        return [
            end
            for output, scale in zip(self._outputs, task.score.targets.values(), strict=True)
            for end in _interval(task.score.each, [output, _number(scale)], threshold)
        ]

    @cached_property
    def _risks_by_band(self) -> tuple[Floats, Floats]:
        return self.predictor.risks_by_band(self.site)

    def _risks(self, group: int) -> list[str]:
        edges, bounds = self._risks_by_band
        deciding = self._outputs[1:] if len(self._outputs) == 2 else self._outputs
        tests = [" AND ".join(f"{p} <= {_number(edge)}" for p in deciding) for edge in edges]
        ends = [[_number(value) for value in end] for end in bounds[group].T]
        return [_case(zip(tests, end, strict=False), end[-1]) for end in ends]


def _sets(task: ClassSets, outputs: list[str], thresholds: Floats) -> list[str]:
    """The columns of `ClassSets.cells`."""
    classes = range(len(outputs))
    places = task.strata.classes.positions if task.strata.classes else [0 for _ in classes]
    passes = {
        k: f"{outputs[k]} >= {_number(task.score.cutoff(threshold))}" if threshold >= 0 else _FALSE
        for k in classes
        if places[k] >= 0
        for threshold in [thresholds[places[k]]]
    }
    # A set that would be empty gets the likeliest of these. Some rules always hold the likeliest.
    spare = [k for k in classes if k not in passes] or [*classes]
    always = isinstance(task, LikeliestSets) or not task.strata.classes
    empty = [] if always else [f"NOT ({' OR '.join(passes.values())})"]
    inside = []
    for k in classes:
        likeliest = [f"1 - {outputs[k]} <= 1 - {outputs[j]}" for j in spare if j != k]
        ways = [passes.get(k), " AND ".join(empty + likeliest) if k in spare else None]
        inside.append(" OR ".join(f"({way})" for way in ways if way))
    cells = _set_cells(task, inside)
    if task.flagged_classes is None:
        return cells
    return [*cells, _case([(" OR ".join(passes.values()), "1")], "0")]


def _decisions(task: Decisions, outputs: list[str], thresholds: Floats) -> list[str]:
    """The columns of `Decisions.cells`."""
    cutoffs = zip(task.with_cutoffs, np.resize(thresholds, len(task.with_cutoffs)), strict=True)
    answers = []
    for label, threshold in cutoffs:
        k = task.classes.index(label)
        if not isfinite(threshold):
            test = _FALSE
        elif len(outputs) == 2 and k == 0:
            test = f"{outputs[1]} <= {_number(1 - threshold)}"
        else:  # Of classes that tie at the top, the first is the answer.
            rivals = outputs[k + 1 :] if len(outputs) > 2 else []
            test = " AND ".join(
                [f"{outputs[k]} > {_number(threshold)}", *(f"{outputs[k]} >= {p}" for p in rivals)]
            )
        answers.append((test, k))
    names = _spellings(task)
    return [
        _case([(test, _quoted(names[k])) for test, k in answers], _quoted("|".join(names))),
        _case([(test, "1") for test, _ in answers], str(len(names))),
        _case([(test, _quoted(name_of(task.classes[k]))) for test, k in answers], "NULL"),
    ]


def _set_cells(task: ClassSets, inside: list[str]) -> list[str]:
    """The set's classes joined by "|", and their number."""
    named = zip(inside, _spellings(task), strict=True)
    names = (_case([(test, _quoted(f"|{name}"))], "''") for test, name in named)
    size = " + ".join(_case([(test, "1")], "0") for test in inside)
    return [f"SUBSTR({' || '.join(names)}, 2)", size]


def _spellings(task: ClassSets) -> list[str]:
    (names, places), _ = spelled(np.eye(len(task.classes), dtype=bool), task.classes)
    return [names[place] for place in places]


def _interval(score: IntervalScore, outputs: list[str], threshold: float) -> list[str]:
    """The ends of `IntervalScore.region`, cut to any horizon."""
    limits = np.array(score.label_range or (-inf, inf), dtype=float)
    if score.horizon:
        limits = limits.clip(0, score.horizon)
    if isinstance(score, Ratio) and score.side == "upper":
        limits[0] = max(limits[0], 0)
    if score.domain == "positive":
        threshold = max(threshold, 0)
    if threshold < inf:
        ends = _ends(score, outputs, threshold)
    else:
        ends = ["0" if isinstance(score, Ratio) else _OPEN, _OPEN]
    if score.side:
        ends[int(score.side == "lower")] = _OPEN
    elif isinstance(score, Cqr) and threshold < inf:
        centre = f"({outputs[0]} / 2 + {outputs[1]} / 2)"
        ends = [
            _case([(f"{end} {beyond} {centre}", centre)], end)
            for end, beyond in zip(ends, "><", strict=True)
        ]
    finite = [
        (sign, _number(limit)) for sign, limit in zip("<>", limits, strict=True) if isfinite(limit)
    ]
    return [
        (_number(limit) if isfinite(limit) else _OPEN)
        if end == _OPEN
        else _case([(f"{end} {sign} {value}", value) for sign, value in finite], end)
        for end, limit in zip(ends, limits, strict=True)
    ]


def _ends(score: IntervalScore, outputs: list[str], threshold: float) -> list[str]:
    first, last = outputs[0], outputs[-1]
    if isinstance(score, Absolute) and score.shape:
        tests = [f"{first} <= {_number(point)}" for point in score.shape.prediction]
        pieces = score.shape.pieces(threshold)
        lines = [
            [f"{_number(slope)} * {first} + {_number(start)}" for slope, start in pieces[:, end::2]]
            for end in (0, 1)
        ]
        return [_case(zip(tests, end, strict=False), end[-1]) for end in lines]
    if isinstance(score, Ratio):
        factor = _number(exp(np.clip(threshold, -700, 700)))
        return [f"({first} / {factor})", f"({first} * {factor})"]
    reach = _number(threshold)
    if isinstance(score, Normalized):
        return [f"({first} - {reach} * {last})", f"({first} + {reach} * {last})"]
    return [f"({first} - {reach})", f"({last} + {reach})"]


def _case(branches: Iterable[tuple[str, str]], otherwise: str, indent: int = 0) -> str:
    gap = "\n" + " " * indent if indent else " "
    whens = "".join(f"{gap}WHEN {test} THEN {value}" for test, value in branches)
    return f"CASE{whens}{gap}ELSE {otherwise} END" if whens else otherwise


def _quoted(text: str, mark: str = "'") -> str:
    """A string, or with the mark " a name."""
    return mark + text.replace(mark, 2 * mark) + mark


def _number(value: float) -> str:
    """A whole number over powers of two, since databases may round a decimal's last bit."""
    top, bottom = float(value).as_integer_ratio()
    steps = ""
    while abs(top) >= 2**62:
        top, steps = top // 2**8, f"{steps} * 256"
    while bottom > 1:
        part = min(bottom, 2**62)
        bottom, steps = bottom // part, f"{steps} / {part}"
    whole = f"CAST({top} AS DOUBLE PRECISION)"
    return f"({whole}{steps} /* {value:.6g} */)" if steps else whole
