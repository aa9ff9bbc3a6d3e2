"""A study's first keys from a table's header, and its sizes and ranges from public files.

A table's first rows only confirm a guess, show logits or raise a question. No figure of theirs is
kept.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedcredal.conformal.interval_scores import Absolute
from fedcredal.data import arrays
from fedcredal.data.files import PathLike
from fedcredal.data.identifiers import (
    any_repeats,
    as_text,
    holds_names,
    identifiers_in,
    spelled,
)
from fedcredal.data.names import NO_COLUMN, Columns, cell_name, find_columns, listed, name_of
from fedcredal.data.numbers import Numbers
from fedcredal.data.person_like import PersonLike
from fedcredal.data.table import Table, open_table
from fedcredal.errors import InputError
from fedcredal.server.predictor import Predictor
from fedcredal.site.rows import scores_in
from fedcredal.site.study_table import read_rows
from fedcredal.study.assembly import SCORES
from fedcredal.study.layout import headers_of, places_without
from fedcredal.study.study import Study
from fedcredal.study.tasks.intervals import WorstTarget
from fedcredal.study.tasks.task import headers_for
from fedcredal.study.threshold_guess import prediction_range_of, range_key
from fedcredal.types import Floats

_ROWS = 2000
_REGRESSIONS = {
    "cqr": {"lower", "upper"},
    "normalized": {"prediction", "scale"},
    "absolute": {"prediction"},
}
_NAME_THEM = (
    "Name them, as in --classes flu,cold. For intervals around a number, give "
    "--column prediction=HEADER instead"
)


def sizes_from(path: Path) -> dict[str, str]:
    """Each site's size, as text, from a table with the columns `site` and `rows`."""
    table, sizes = open_table(path, [["site", "rows"]]), {}
    places = find_columns(table.header, ["site", "rows"])
    if [len(found) for found in places] != [1, 1]:
        raise InputError(f"{path} must have one column named 'site', and one named 'rows'")
    for frame in table.batches():
        sites, rows = (as_text(frame[str(found[0])]) for found in places)
        for site, size in zip(spelled(sites), rows, strict=True):
            if site in sizes:
                raise InputError(f"{path} lists site {site!r} twice")
            if "." in size.removesuffix(".0") or "," in size:
                raise InputError(
                    f"{path}: write the size of site {site!r} in digits alone, not {size!r}"
                )
            sizes[site] = size.strip().removesuffix(".0") or "unknown"
    _check_no_total(path, {site: int(size) for site, size in sizes.items() if size.isdecimal()})
    return sizes


def _check_no_total(path: Path, sizes: dict[str, int]) -> None:
    """Refuse a row that is the total of all the others, unless round sizes add up by chance."""
    total = sum(sizes.values())
    for site, size in sizes.items():
        telling = (
            re.search(r"(?i)tota|gesamt|\b(sum|all|overall)\b", site)
            or len(str(size).rstrip("0")) > 2
        )
        if len(sizes) > 2 and 2 * size == total and telling:
            raise InputError(
                f"{path}: the size of {site!r} is the total of other rows. Remove it. If it is a "
                "real site, write it in the study's `sites` afterwards"
            )


def ranges_from(study: Study, path: Path, columns: Columns) -> dict[str, object]:
    """The thresholds' range, from an earlier predictor; or from a table, with the predictions'."""
    if path.suffix.lower() == ".json":
        earlier = Predictor.load(path)
        same = ("score", "shape", "side", "penalty", "free_ranks", "targets")
        if any(getattr(earlier.study, key) != getattr(study, key) for key in same):
            raise InputError(f"{path} is for another score, so its thresholds are in other units")
        return range_key(study, earlier.rule().thresholds)
    rows = read_rows(study, path, columns, private=False).rows
    scores, strata = scores_in(rows.sample(study).values), rows.strata(study)
    parts = [scores[strata == k] for k in range(len(study.strata))]
    pairs = zip(parts, study.strata.levels, strict=True)
    thresholds = [np.quantile(part, 1 - alpha) for part, alpha in pairs if len(part)]
    keys = range_key(study, np.array(thresholds))
    if isinstance(study.scoring, Absolute) and not study.horizon:
        keys["prediction_range"] = prediction_range_of(
            rows.outputs[:, 0], np.asarray(rows.labels, float)
        )
    return keys


def guessed_keys(
    path: PathLike, columns: Columns, stated: Mapping[str, Any]
) -> tuple[dict[str, Any], str]:
    """The `stated` keys with those that a table implies, and any remark on who a row is.

    It asks where the score, the classes or the horizon are unclear.
    """
    top = _Top(open_table(path, [[columns.label]], columns), columns)
    keys = {key: value for key, value in stated.items() if value not in (None, [], {})}
    if "horizon" not in keys and top.has(columns.censored):
        raise InputError(
            f"the column {columns.censored!r} says that some times are only lower bounds. Give "
            "--horizon TIME, up to which times are to be covered. If the column means something "
            f"else, give --column censored={NO_COLUMN}"
        )
    keys |= _several_labels(top, columns, keys) or _scoring_keys(top, columns, keys)
    classes, targets = keys.get("classes", ()), keys.get("targets", ())
    if classes and top.are_logits(headers_of(classes, columns.outputs)):
        keys["outputs"] = "logits"
    taken = [
        *headers_of(classes, columns.outputs),
        *headers_of(targets, {"*": WorstTarget.header_pattern, **columns.outputs}),
        *headers_for(columns.label, classes if keys["score"] == "recall" else targets),
        *columns.outputs.values(),
    ]
    unit, remark = top.unit(taken)
    return keys | {"unit": unit}, remark


def _several_labels(top: "_Top", columns: Columns, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The keys for targets or tags, if each has a column of labels and one of outputs."""
    [pattern] = headers_for(columns.label, ["*"])
    names, score = list(filter(None, (_part(pattern, h) for h in top.names))), stated.get("score")
    if top.has(columns.label) and score != "recall" and "targets" not in stated:
        return {}

    def paired(usual: str) -> list[str]:
        """The names, if all have outputs. If only some have, the table is refused."""
        headers = headers_of(names, {"*": usual, **columns.outputs})
        absent = [header for header in headers if not top.has(header)]
        if 0 < len(absent) < len(names):
            raise InputError(
                f"the table has labels for {listed(names)}, but no column {absent[0]!r}. Add it, "
                "or name those that you want, with --classes for tags or with --target"
            )
        return [] if absent else names

    if "targets" in stated:
        return {"score": score or "absolute"}
    numeric = score in (None, "absolute") and "classes" not in stated
    if numeric and (targets := paired(WorstTarget.header_pattern)):
        return {"score": "absolute", "targets": dict.fromkeys(targets, 1.0)}
    if score in (None, "recall") and names and (tags := stated.get("classes") or paired("*")):
        return {"score": "recall", "classes": tags}
    if score == "recall":
        raise InputError(
            "tags need two columns each: NAME with its probability, and label_NAME with 0 or 1 "
            "(see --column '*=p_*' --column 'label=y_*'). Masks are arrays, and need Python"
        )
    return {}


def _part(pattern: str, header: str) -> str | None:
    """The name that stands in a header where the pattern has its *."""
    before, _, after = map(re.escape, pattern.partition("*"))
    match = re.fullmatch(f"{before}(.+){after}", header, re.IGNORECASE | re.DOTALL)
    return name_of(match[1]) if match else None


def _scoring_keys(top: "_Top", columns: Columns, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The score and any classes, for a table with one column of labels."""
    score, classes = stated.get("score"), stated.get("classes")
    folded = {name.casefold() for name in [*top.names, *columns.outputs]}
    if not classes and score is None:
        score = next((name for name, needs in _REGRESSIONS.items() if needs <= folded), None)
        if score:
            top.check_is_regression()
    if not classes and score in SCORES and not SCORES[score].probabilities:
        return {"score": score}
    classes = classes or top.classes(logits="outputs" in stated)
    keys: dict[str, Any] = {"score": score or "lac", "classes": list(classes)}
    headers = headers_of(classes, columns.outputs)
    present = list(compress(classes, find_columns(top.names, headers)))
    if len(classes) == 2 and len(present) == 1:  # One risk: what matters is to find that outcome.
        keys["per_class"] = {present[0]: stated["alpha"]}
    return keys


class _Top:
    """A table's first rows."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self.names, self._columns = [cell_name(name) for name in table.header], columns
        no_rows = pl.DataFrame(schema=dict.fromkeys(map(str, range(len(self.names))), pl.String))
        self._frame = next(table.batches(), no_rows)
        labels = self._cells([columns.label])
        self._labels = {n for cells in labels for n in arrays.coded(cells, "labels")[0] if n}
        if self._labels == {"false", "true"} and {"0", "1"} & set(map(name_of, columns.outputs)):
            self._labels = {"0", "1"}

    def has(self, header: str) -> bool:
        return header != NO_COLUMN and bool(self._cells([header]))

    def unit(self, taken: Sequence[str]) -> tuple[str, str]:
        """The likely unit, and any remark on it. The columns that are `taken` are not people."""
        if (person := self._columns.person) == NO_COLUMN:
            return "row", ""
        roles = [n for role, n in self._columns.roles.items() if role not in ("person", "group")]
        unused = places_without(self.names, [*taken, *roles])
        for k in set(find_columns(self.names, [person])[0]).intersection(unused):
            if not len(self._frame) or self._repeats(k):
                return "person", f"The unit is a person, because {self.names[k]!r} names people."
            return "row", (
                f"The unit is a row, because {self.names[k]!r} does not repeat in the first rows. "
                'If anyone has several rows, at any site, set unit = "person".'
            )
        asked = [k for k in unused if PersonLike().add(self._frame[str(k)])]
        remark = (
            "`release` will ask whether a column names people, as "
            f"{listed(self.names[k] for k in asked)} could. Answer with --column person=HEADER, or "
            f"with --column person={NO_COLUMN} if none does."
        )
        if repeating := listed(self.names[k] for k in asked if self._repeats(k)):
            remark += f' Values repeat in {repeating}: if those are people, set unit = "person".'
            remark += " If they are sites, give --column site=HEADER."
        return "row", remark if asked else ""

    def _repeats(self, place: int) -> bool:
        cells = self._frame[str(place)]
        return holds_names(cells) and any_repeats(identifiers_in(cells))

    def are_logits(self, headers: Sequence[str]) -> bool:
        """Whether these columns hold logits. Rounding, or a code such as -1, is not enough."""
        values = self._numbers(self._cells(headers))
        negative = values[values < -0.01]
        return len(negative) > values.size / 20 and len(np.unique(negative)) > 3

    def check_is_regression(self) -> None:
        if 0 < len(self._labels) <= 2 < len(self._frame):
            raise InputError(
                f"the labels take only the values {listed(sorted(self._labels))}, so "
                f"{self._as_a_risk('prediction')}. If this is a regression after all, give "
                "--score absolute"
            )
        numbers = self._numbers(self._cells([self._columns.label]))
        if self._labels and (self._labels <= set(self.names) or not numbers.size):
            raise InputError(f"the labels look like classes, and not like numbers. {_NAME_THEM}")

    def classes(self, *, logits: bool) -> list[str]:
        """The names of the columns that could be classes', if the rows bear that out."""
        possible = self._possible_classes()
        names, headers = list(possible), list(possible.values())
        named = [name for name in names if name in self._labels]
        if len(self._labels) == 2 and len(named) == 1:
            if not logits and not self._is_risk(possible[named[0]]):
                raise InputError(self._as_a_risk(possible[named[0]]))
            return [*(self._labels - {*named}), *named]
        if not self._labels:
            doubt = (
                f"it has no rows, or no column named 'label' among {listed(self.names)} (see "
                "--column label=HEADER)"
            )
        elif len(names) == 1 and len(self._labels) <= 2:
            doubt = self._as_a_risk(headers[0])
        elif not names:
            doubt = "no column holds probabilities, as from predict_proba"
        elif unnamed := sorted(self._labels - set(names)):
            doubt = f"no column is named after the label {unnamed[0]!r:.40} (see --column '*=p_*')"
        elif named == names and (logits or self.are_logits(headers)):
            return names  # Any numbers could be logits, so the labels must name them all.
        else:
            with suppress(InputError):
                if (values := self._numbers(self._cells(headers))).size:
                    arrays.check_probabilities(values)
                    return names
            doubt = f"not all of {listed(names)} hold probabilities. They may be {listed(named)}"
        raise InputError(f"the table does not settle the classes: {doubt}. {_NAME_THEM}")

    def _possible_classes(self) -> dict[str, str]:
        """The header, by class, of each column that is stated, has a label's name or fractions."""
        stated = {name_of(header).casefold(): n for n, header in self._columns.outputs.items()}
        roles, possible = {name.casefold() for name in self._columns.roles.values()}, {}
        for k, header in enumerate(self.names):
            if (folded := header.casefold()) in stated:
                possible[name_of(stated[folded])] = header
            elif folded not in roles and (
                (name := _part(self._columns.outputs.get("*", "*"), header))
                and (name in self._labels or _has_fractions(self._numbers([self._frame[str(k)]])))
            ):
                possible.setdefault(name, header)
        return possible

    def _as_a_risk(self, header: str) -> str:
        """Advice on how to have this column read as the risk of an outcome."""
        other, outcome = sorted(self._labels) if len(self._labels) == 2 else ("0", "1")
        option = f"--classes {other},{outcome} --column {outcome}="
        if self._is_risk(header):
            return f"if {header!r} is the risk of the outcome {outcome!r}, give {option}{header}"
        return (
            f"a column of risks is needed, and {header!r} is not one: it holds predicted classes, "
            f"or values outside 0 to 1. Save the model's probability of {outcome!r} (as from "
            f"predict_proba) in a column, and give {option}HEADER. For a logit, also give --logits"
        )

    def _is_risk(self, header: str) -> bool:
        values = self._numbers(self._cells([header]))
        return _has_fractions(values) and not (np.abs(values - 0.5) > 0.5 + 1e-6).any()

    def _cells(self, headers: Sequence[str]) -> list[pl.Series]:
        return [self._frame[str(found[0])] for found in find_columns(self.names, headers) if found]

    def _numbers(self, cells: Sequence[pl.Series]) -> Floats:
        """The first rows' numbers, or none if these columns hold anything else."""
        with suppress(InputError):
            if cells and len(self._frame):
                numbers = Numbers(self._columns.decimal, plain_points=True)
                return numbers([column.head(_ROWS) for column in cells], self.names)
        return np.empty(0)


def _has_fractions(values: Floats) -> bool:
    return bool((values > np.floor(values)).any())
