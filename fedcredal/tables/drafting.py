"""A study's first keys, from a table's header.

The first rows only confirm a guess, show logits or make it ask: no figure of theirs is kept.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from fedcredal.errors import InputError
from fedcredal.files import PathLike
from fedcredal.inputs import arrays
from fedcredal.inputs.identifiers import any_repeats, holds_names, identifiers_in
from fedcredal.inputs.names import listed, name_of
from fedcredal.inputs.person_like import PersonLike
from fedcredal.study.layout import headers_of, places_without
from fedcredal.tables.cells import cell_name, find_columns, names_in
from fedcredal.tables.columns import NO_COLUMN, Columns
from fedcredal.tables.numbers import Numbers
from fedcredal.tables.table import Table, open_table
from fedcredal.tasks.catalogue import SCORES
from fedcredal.tasks.targets import WorstTarget
from fedcredal.tasks.task import headers_for
from fedcredal.types import Floats

_ROWS = 2000
_REGRESSIONS = {
    "cqr": {"lower", "upper"},
    "normalized": {"prediction", "scale"},
    "absolute": {"prediction"},
}
_NAME_THEM = "Name them, as in --classes flu,cold; or for regression give --score absolute"


def guessed_keys(
    path: PathLike, columns: Columns, stated: Mapping[str, Any]
) -> tuple[dict[str, Any], str | None]:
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
    if classes and top.has_logits(headers_of(classes, columns.outputs)):
        keys["outputs"] = "logits"
    taken = [
        *headers_of(classes, columns.outputs),
        *headers_of(targets, {"*": WorstTarget.header_pattern, **columns.outputs}),
        *headers_for(columns.label, classes if keys["score"] == "recall" else targets),
        *columns.outputs.values(),
    ]
    unit, remark = top.unit(columns, taken)
    return keys | {"unit": unit}, remark


def _several_labels(top: "_Top", columns: Columns, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The keys for targets or tags, if each has a column of labels and one of outputs."""
    [pattern] = headers_for(columns.label, ["*"])
    names, score = list(filter(None, (_part(pattern, h) for h in top.names))), stated.get("score")
    if top.has(columns.label) and score != "recall" and "targets" not in stated:
        return {}

    def paired(usual: str) -> list[str]:
        """A label that lacks its output is refused, as its target or tag would be dropped."""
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
    present = [
        name for name, found in zip(classes, find_columns(top.names, headers), strict=True) if found
    ]
    if len(classes) == 2 and len(present) == 1:  # One risk: what matters is to find that outcome.
        keys["per_class"] = {present[0]: stated["alpha"]}
    return keys


class _Top:
    """A table's first rows."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self.names = [cell_name(name) for name in table.header]
        self._batch = next(table.batches(), pl.DataFrame())
        self._frame = self._batch.head(_ROWS)
        self._decimal = columns.decimal
        [found] = find_columns(self.names, [columns.label])
        self._label = found[0] if found else None
        known = self._label is not None and len(self._frame)
        self._labels = set(names_in(self._frame[str(self._label)])[0]) - {""} if known else set()
        self._others = self._possible_classes(columns)

    def has(self, header: str) -> bool:
        return header != NO_COLUMN and bool(find_columns(self.names, [header])[0])

    def has_logits(self, headers: Sequence[str]) -> bool:
        """Whether all these columns are there, and hold logits."""
        found = find_columns(self.names, list(headers))
        return all(found) and self._are_logits([places[0] for places in found])

    def _are_logits(self, places: Sequence[int]) -> bool:
        """Rounding, or a code such as -1 for a missing value, does not make logits."""
        values = self._numbers(places) if len(self._frame) else None
        if values is None:
            return False
        negative = values[values < -0.01]
        return len(negative) > values.size / 20 and len(np.unique(negative)) > 3

    def _possible_classes(self, columns: Columns) -> dict[str, int]:
        """The place of each column that could be a class's, by that class's name."""
        stated = {name_of(name): header for name, header in columns.outputs.items()}
        pattern = stated.pop("*", "*")
        found = zip(stated, find_columns(self.names, list(stated.values())), strict=True)
        renamed = {places[0]: name for name, places in found if places}
        roles = {name.casefold() for name in columns.roles.values()}
        possible = {}
        for k, header in enumerate(self.names):
            name = None if header.casefold() in roles else _part(pattern, header)
            if k in renamed:
                possible[renamed[k]] = k
            elif (
                name
                and name not in stated
                and (name in self._labels or not self._could_name_people(k))
            ):
                possible[name] = k
        if set(stated) <= {"0", "1"} and stated and self._labels == {"false", "true"}:
            self._labels = {"0", "1"}
        return possible

    def _could_name_people(self, place: int) -> bool:
        return bool(len(self._batch) and PersonLike().add(self._batch[str(place)]))

    def _repeats(self, place: int) -> bool:
        cells = self._batch[str(place)]
        return holds_names(cells) and any_repeats(identifiers_in(cells, cell_name))

    def unit(self, columns: Columns, taken: Sequence[str]) -> tuple[str, str | None]:
        """The likely unit, and a remark on it. The columns that are `taken` are not people."""
        if columns.person == NO_COLUMN:
            return "row", None
        roles = [name for role, name in columns.roles.items() if role not in ("person", "group")]
        unused = places_without(self.names, [*taken, *roles])
        for k in set(find_columns(self.names, [columns.person])[0]).intersection(unused):
            if not len(self._batch) or self._repeats(k):
                return "person", f"The unit is a person, because {self.names[k]!r} names people."
            return "row", (
                f"The unit is a row, because {self.names[k]!r} does not repeat in the first rows. "
                'If anyone has several rows, at any site, set unit = "person".'
            )
        if not (asked := list(filter(self._could_name_people, unused))):
            return "row", None
        remark = (
            "`release` will ask whether a column names people, as "
            f"{listed(self.names[k] for k in asked)} could. Answer with --column person=HEADER, or "
            f"with --column person={NO_COLUMN} if none does."
        )
        if repeating := listed(self.names[k] for k in asked if self._repeats(k)):
            remark += f' Values repeat in {repeating}: if those are people, set unit = "person".'
        return "row", remark

    def check_is_regression(self) -> None:
        if self._labels and len(self._labels) <= 2 and len(self._frame) > 2:
            raise InputError(
                f"the labels take only the values {listed(sorted(self._labels))}, so "
                f"{self._as_a_risk('prediction')}. If this is a regression after all, give "
                "--score absolute"
            )
        if self._labels and (
            self._labels <= set(self._others) or self._numbers([self._label]) is None
        ):
            raise InputError(f"the labels look like classes, and not like numbers. {_NAME_THEM}")

    def classes(self, *, logits: bool) -> list[str]:
        """All the other columns, if the rows bear that out."""
        others = list(self._others)
        named = sorted(self._labels & set(others))
        if len(self._labels) == 2 and len(named) == 1:
            if not logits and not self._is_risk(self._others[named[0]]):
                raise InputError(self._as_a_risk(self.names[self._others[named[0]]]))
            return [*(self._labels - {*named}), *named]
        # Any numbers could be logits, so only the labels can show which columns are classes.
        all_named = len(others) > 1 and self._labels == set(others)
        if all_named and (logits or self._are_logits(list(self._others.values()))):
            return others
        if doubt := self._doubt(others):
            raise InputError(f"the table does not settle the classes: {doubt}. {_NAME_THEM}")
        return others

    def _doubt(self, others: list[str]) -> str | None:
        if self._label is None:
            return (
                "no column is named 'label', so any could be the label (see --column label=HEADER)"
            )
        if len(others) == 1 and len(self._labels) <= 2:
            return self._as_a_risk(self.names[self._others[others[0]]])
        if len(others) < 2 or not self._labels:
            return "it has no rows, or fewer than two columns that could hold probabilities"
        if unnamed := sorted(self._labels - set(others)):
            return f"no column is named after the label {unnamed[0]!r:.40} (see --column '*=p_*')"
        values = self._numbers(list(self._others.values()))
        with suppress(InputError):
            if values is not None and values.any(axis=0).all():
                arrays.check_probabilities(values)
                return None
        likely = [name for name in others if name in self._labels]
        return f"not all of {listed(others)} hold probabilities. They may be {listed(likely)}"

    def _as_a_risk(self, header: str) -> str:
        other, outcome = sorted(self._labels) if len(self._labels) == 2 else ("0", "1")
        option = f"--classes {other},{outcome} --column {outcome}="
        if any(map(self._is_risk, find_columns(self.names, [header])[0])):
            return f"if {header!r} is the risk of the outcome {outcome!r}, give {option}{header}"
        return (
            f"a column of risks is needed, and {header!r} is not one: it holds predicted classes, "
            f"or values outside 0 to 1. Save the model's probability of {outcome!r} (as from "
            f"predict_proba) in a column, and give {option}HEADER. For a logit, also give --logits"
        )

    def _is_risk(self, place: int) -> bool:
        values = self._numbers([place]) if len(self._frame) else None
        if values is None:
            return not len(self._frame)
        return bool((np.abs(values - 0.5) <= 0.5 + 1e-6).all() and (values.round() != values).any())

    def _numbers(self, places: Sequence[Any]) -> Floats | None:
        cells = [self._frame[str(k)] for k in places]
        with suppress(InputError):
            return np.array(Numbers(self._decimal, plain_points=True)(cells, self.names))
        return None
