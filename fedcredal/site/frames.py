"""Reads a site's rows from frames and arrays in memory, by handing them to the Reader."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from fedcredal.data import arrays, batches
from fedcredal.data.names import NO_COLUMN, ROLES, find_columns, listed, name_of
from fedcredal.errors import InputError, RowError
from fedcredal.site.reading import Purpose, Reader, Reading
from fedcredal.site.rows import PersonColumn, SiteRows
from fedcredal.study.layout import Layout, completed, enough_alone, places_without
from fedcredal.study.study import Study, check_study
from fedcredal.study.tasks.masks import Masks
from fedcredal.types import Bools, Floats

log = logging.getLogger("fedcredal.site")


class Frame:
    """A model's outputs in memory: an array, or a frame or mapping, which may have more columns.

    `roles` and `renamed` are as in a Layout. The columns that are `taken` are no outputs.
    """

    def __init__(
        self,
        study: Study,
        table: Any,
        roles: Mapping[str, str] | None = None,
        renamed: Mapping[str, str] | None = None,
        taken: tuple[str, ...] = (),
    ) -> None:
        self.study, self.table, self.header = study, table, arrays.header_of(table)
        self._roles, self._renamed, self._taken = roles, renamed, taken

    @cached_property
    def layout(self) -> Layout:
        """A named pandas index counts among the columns."""
        header = [] if self.header is None else list(self.header)
        levels = self.table.index.names if header and hasattr(self.table, "iloc") else ()
        header += [name for name in levels if name and name not in header]
        layout = Layout(self.study, header, self._roles, self._renamed)
        names = self.study.scoring.columns
        if names and not layout.is_complete and all(find_columns(header, names)):
            return Layout(self.study, header, self._roles, {"*": "*"})  # Targets by bare names.
        return layout

    def column_at(self, place: int) -> Any:
        if not hasattr(self.table, "iloc"):
            return self.table[self.layout.header[place]]
        if place < len(self.table.columns):
            return self.table.iloc[:, place]
        return self.table.index.get_level_values(self.layout.header[place]).to_series()

    def column(self, role: str) -> Any:
        """A role's column, if there is one. An array has none."""
        name = None if self.header is None else self.layout.role(role)
        return None if name is None else self.column_at(self.layout.place(name))

    @cached_property
    def output_keys(self) -> list[Any]:
        """A frame's columns of outputs: by name, or else all that have no other part."""
        layout = self.layout
        if not self.study.task.tabular or (
            self.study.scoring.columns and _has_names(self.study, self.header)
        ):
            return [layout.key(name) for name in layout.output_names]
        others = [*layout.roles.values(), *self._taken]
        return [layout.header[k] for k in places_without(list(self.header), others)]

    def matrix(self) -> Floats:
        """The outputs as (rows, columns), in the study's order. They are not yet checked."""
        study, names = self.study, self.study.scoring.columns
        if self.header is None:
            batches.check_not_ragged(self.table, len(names or ()))
            values = arrays.numbers(self.table, "outputs")
        else:
            values = arrays.stacked(self.table, self.output_keys)
            if names and _has_names(study, self.header):
                return completed(study, values, self.layout.only)
        if enough_alone(study) and values.ndim and values.shape[1:] in ((), (1,)):
            return completed(study, values.reshape(-1, 1), _lone_output(study, self.table))
        return completed(study, arrays.matrix(values, names), None)

    def labels(self) -> Any:
        """The frame's own labels, or None if it lacks them."""
        names = self.layout.labels()
        if not any(map(self.layout.has, names)):
            return None
        columns = [self.column_at(self.layout.place(name)) for name in names]
        if names == [self.layout.roles["label"]]:
            return columns[0]
        return dict(zip(self.study.scoring.columns or (), columns, strict=True))


def checked_rows(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    site: str | None = None,
    private: bool = True,
    bears_invalid: bool = False,
    labelled: bool = True,
    remembered: PersonColumn | None = None,
    **columns: Any,
) -> SiteRows:
    """A site's rows, checked against the study. Any notes for the operator are logged.

    The keywords are those of a Purpose, and `read_frame` describes the `columns`.
    """
    check_study(study)
    purpose = Purpose(site, (), private, labelled, bears_invalid, remembered)
    reading = read_frame(study, outputs, labels, purpose, columns)
    for note in reading.notes:
        log.warning("%s", note)
    return reading.rows


def read_frame(
    study: Study,
    outputs: Any,
    labels: Any,
    purpose: Purpose,
    columns: Mapping[str, Any],
    renamed: Mapping[str, str] | None = None,
    thresholds: Iterable[float] = (),
) -> Reading:
    """Read the rows of a frame or of arrays.

    `columns` maps a role, such as "person", to its values or to its header in the frame. It maps
    "by NAME" to the values of a column that is to be kept. Masks are measured at the `thresholds`
    as they stream past.
    """
    if unknown := columns.keys() - {*ROLES, *(f"by {name}" for name in purpose.by)}:
        raise InputError(f"{listed(unknown)} is not a column that rows may have: {listed(ROLES)}")
    headers = {k: v for k, v in columns.items() if isinstance(v, str) and k in ROLES}
    if renamed is None:  # As an argument of its own, a text is the group of every row.
        headers.pop("group", None)
    beside = {k: v for k, v in columns.items() if v is not None and k not in headers}
    arrays.check_aligned(outputs, labels, *beside.values())
    batches.check_not_shuffled(outputs, labels, *beside.values())
    if study.task.tabular:  # Masks are read case by case.
        outputs, labels = batches.unpaired(
            batches.listed_once(outputs), batches.listed_once(labels)
        )
    frame, shapes = Frame(study, outputs, headers, renamed, tuple(purpose.by)), frozenset[Any]()
    for role, header in headers.items():
        is_stated = header != NO_COLUMN and (header != role or renamed is None)
        if is_stated and not frame.layout.has(header):
            raise InputError(f"{role}={header!r} names no column of the outputs' frame")
    if labels is None and purpose.needs_labels and frame.header is not None:
        labels = frame.labels()
    if isinstance(study.task, Masks):
        scans = outputs if frame.header is None else outputs[frame.output_keys[0]]
        matrix, labels, shapes = study.task.summarised(scans, labels, thresholds)
    else:
        matrix = frame.matrix()
    labels = batches.unbatched(labels, len(matrix))
    beside = {role: _whole(role, values, len(matrix)) for role, values in beside.items()}
    taken = [
        *_names_of(labels, *beside.values()),
        *(() if frame.header is None else frame.output_keys),
    ]
    reader = Reader(frame.layout, purpose, beside, taken)
    keep = reader.site_mask(frame.column_at)
    reader.beside.update({role: _taken(values, keep) for role, values in beside.items()})
    try:
        reader.add(
            _taken(matrix, keep), _taken(labels, keep), lambda k: _taken(frame.column_at(k), keep)
        )
        reading = reader.result()
    except RowError as error:
        row = error.row if keep is None else int(np.flatnonzero(keep)[error.row])
        raise RowError(row, error.problem) from None
    return replace(reading, rows=replace(reading.rows, shapes=shapes))


def _whole(role: str, values: Any, rows: int) -> Any:
    """A column that may have come in batches, or as one value for all the rows."""
    if np.isscalar(values) and role in ("censored", "event"):
        return np.full(rows, values)
    return batches.unbatched(batches.listed_once(values), rows)


def _taken(values: Any, keep: Bools | None) -> Any:
    """Some rows of any column or table."""
    if keep is None or values is None or np.isscalar(values):
        return values
    if isinstance(values, Mapping):
        return {name: _taken(column, keep) for name, column in values.items()}
    values = batches.untracked(values)
    if len(values) != len(keep):
        raise InputError(
            f"there are {len(keep):,} rows of outputs, but a column has {len(values):,}"
        )
    if isinstance(values, list | tuple | range):
        return [value for value, kept in zip(values, keep, strict=True) if kept]
    return values[keep] if hasattr(values, "iloc") else values[np.flatnonzero(keep)]


def _names_of(*columns: Any) -> list[Any]:
    """The headers that these columns, or frames of them, had in their table."""
    names = [getattr(column, "name", None) for column in columns]
    headers = [header for header in map(arrays.header_of, columns) if header is not None]
    return [*(name for name in names if isinstance(name, str) and name), *chain(*headers)]


def _has_names(study: Study, header: Any) -> bool:
    """Whether a frame's columns are found by name. Those numbered 0, 1, ... may be positions."""
    names = [name_of(name) for name in study.scoring.columns or ()]
    if list(header) != list(range(len(header))):
        return True
    if not arrays.is_numbered(header):
        return any(name.isdigit() for name in names)
    in_order = names == [str(k) for k in range(len(names))]
    if len(header) > 1 and not in_order and any(name.isdigit() for name in names):
        raise InputError(
            "the columns of the outputs are numbered 0, 1, ..., which could be positions or "
            f"the classes {listed(names)}. Name the columns, or give an array"
        )
    return len(header) > 1 and in_order


def _lone_output(study: Study, outputs: Any) -> int:
    """Which output one number a row is: the one that a series is named after, or else the last."""
    names, choices = study.scoring.columns or (), enough_alone(study)
    name = getattr(outputs, "name", None)  # pandas also names a series 0 by itself.
    found = find_columns([name] if isinstance(name, str) else [], names)
    if named := [k for k, places in enumerate(found) if places]:
        if named[0] not in choices:
            raise InputError(f"the study needs the output {study.side!r}, and was given {name!r}")
        return named[0]
    if isinstance(study.per_class, dict) and list(study.per_class) == [name_of(names[0])]:
        raise InputError(
            f"one number a row could be the probability of {names[0]!r}, which `per_class` lists, "
            f"or of the second class, {names[1]!r}. Name the column, as in "
            f"{{{names[0]!r}: risks}}, or give both columns"
        )
    return choices[-1]
