"""A table's rows, checked against a study."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fedcredal.errors import InputError, RowError
from fedcredal.files import PathLike
from fedcredal.inputs import arrays
from fedcredal.inputs.names import MISSING, NO_COLUMN, listed, name_of
from fedcredal.site.people import People, PersonFinder
from fedcredal.site.person_column import PersonColumn
from fedcredal.site.rows import SiteRows
from fedcredal.study import scoring
from fedcredal.study.scoring import labels_from
from fedcredal.study.study import Study
from fedcredal.tables.cells import LINE, as_text, cell_name, missing_cell, names_in
from fedcredal.tables.columns import Columns
from fedcredal.tables.study_table import Batch, StudyTable
from fedcredal.tables.table import Parquet, Progress
from fedcredal.tasks.blocks import checked
from fedcredal.types import Coded, Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class TableRows:
    """The rows that were read from a table.

    `lines` has each row's place in the file, and `left_out` the rows of each other site. `by` holds
    the site column and any that were asked for, as names and each row's position.
    """

    source: StudyTable
    rows: SiteRows
    lines: Ints
    by: dict[str, Coded]
    left_out: Counter[str]

    def notes(self) -> list[str]:
        """Remarks on the rows that play no part, for the operator alone."""
        found = []
        if self.left_out:
            others = (f"{name} ({rows:,})" for name, rows in self.left_out.most_common())
            found.append(
                f"Left out {self.left_out.total():,} rows of other sites: {listed(others)}."
            )
        if self.rows.groups is not None and (unlisted := int((self.rows.groups < 0).sum())):
            found.append(f"{unlisted:,} rows are in no listed group, and have no promise.")
        return found


def read_rows(
    study: Study,
    path: PathLike,
    columns: Columns | None = None,
    site: str | None = None,
    *,
    by: Sequence[str] = (),
    private: bool = True,
    needs_labels: bool = True,
    progress: Progress | None = None,
    remembered: PersonColumn | None = None,
) -> TableRows:
    """A table's rows; only those of `site`, if it is given and the table has a site column.

    If nothing `private` is to be made of them, people with several rows need no protection.
    Unless it `needs_labels`, an alert's table may have no column of them, or an empty one.
    The site's `remembered` answer says which column names people, unless the `columns` do.
    """
    optional = study.is_alert and not needs_labels
    source = StudyTable(study, path, columns or Columns(), labelled=None if optional else True)
    too_many = InputError(f"{path} has more than the limit of {arrays.MOST_ROWS:,} rows")
    if isinstance(source.table.source, Parquet) and source.table.source.rows > arrays.MOST_ROWS:
        raise too_many
    for name in by:
        source.require(name)
    finder = PersonFinder(source.layout, remembered) if private or study.unit == "person" else None
    if finder and finder.place is not None:
        source.table.check_calculated(finder.place)
    left_out, site_column = Counter[str](), source.role("site")
    kept = {name: name for name in by} | (
        {"site": site_column} if site_column and not private else {}
    )
    if site_column and site is None:
        kept["site"] = site_column
    parts: dict[Any, list[Any]] = defaultdict(list)
    for batch in source.batches(_own_rows(source, site, left_out, progress)):
        with source.table.located(batch.cells[LINE]):
            parts["outputs"].append(checked(study.scoring, source.outputs(batch)))
            parts["labels"].append(_labels(source, batch, optional=optional))
            parts["groups"].append(source.groups(batch.cells))
            if finder:
                finder.add(batch.column_at, cell_name)
        for key, name in kept.items():
            parts["by", key].append(as_text(source.cells(batch.cells, name)))
        parts["lines"].append(batch.cells[LINE].to_numpy())
        if sum(map(len, parts["lines"])) > arrays.MOST_ROWS:
            raise too_many
    if not parts["lines"]:
        detail = f" of site {site!r}. Its {site_column!r} column holds {listed(left_out)}"
        raise InputError(f"{path} has no rows{detail if left_out else ''}")
    outputs, labels, groups, lines = (
        None if parts[key][0] is None else np.concatenate(parts.pop(key))
        for key in ("outputs", "labels", "groups", "lines")
    )
    assert outputs is not None and lines is not None  # noqa: PT018
    if groups is not None and groups.max() < 0:
        raise InputError(
            f"no row of {path} is in one of the study's groups ({listed(study.groups or ())})"
        )
    if optional and labels is not None:
        labels = _all_or_none(source, labels, lines)
    people = finder.result() if finder else People()
    rows = SiteRows(
        outputs, labels, people.numbers, groups, people.identifiers, person_column=people.column
    )
    coded = {key: names_in(pl.concat(parts["by", key])) for key in kept}
    return TableRows(source, rows, lines, coded, left_out)


def site_names(
    source: StudyTable, frame: pl.DataFrame, column: str, known: Collection[str]
) -> Coded:
    """The sites that a frame's rows are marked with. None may be missing, or nearly a known one."""
    names, codes = names_in(source.cells(frame, column))
    with source.table.located(frame[LINE]):
        for code, name in enumerate(names):
            if name not in known and re.match(MISSING, name):
                raise missing_cell(column, int((codes == code).argmax()))
        scoring.refuse_near_misses("site", names, codes, list(known), "list both in the study")
    return names, codes


def _own_rows(
    source: StudyTable, site: str | None, left_out: Counter[str], progress: Progress | None
) -> Iterator[pl.DataFrame]:
    column, own = source.role("site"), site and name_of(site)
    known = {*map(name_of, source.study.sites or ()), *([own] if own else [])}
    for frame in source.frames(progress):
        if column:
            names, codes = site_names(source, frame, column, known)
            if own and names != [own]:
                counts = zip(names, np.bincount(codes).tolist(), strict=True)
                left_out.update({name: rows for name, rows in counts if name != own})
                frame = frame.filter(np.array([name == own for name in names])[codes])
        if len(frame):
            yield frame


def _all_or_none(source: StudyTable, labels: Any, lines: Ints) -> Ints | None:
    if (missing := labels < 0).all():
        return None
    if missing.any():
        raise InputError(
            f"{source.table.place(int(lines[missing.argmax()]))}: {source.columns.label!r} is "
            f"missing, as in {missing.sum():,} of {len(labels):,} rows. Those whose labels come "
            "first may not be typical. Wait for them all, or count only the share flagged: give "
            f'--no-labels, or in a site file label = "{NO_COLUMN}" among the `columns`'
        )
    return labels


def _labels(source: StudyTable, batch: Batch, *, optional: bool) -> Floats | Ints | None:
    """If they are `optional`, a missing one is -1."""
    study, name = source.study, source.columns.label
    if not (study.scoring.labelled and source.label_names):
        return None
    if not (classes := study.task.classes):
        return labels_from(study, batch.numbers[:, len(source.output_names) :])
    names, codes = names_in(source.cells(batch.cells, name))
    if not any("," in name_of(known) for known in classes):
        names = [re.sub(r"^(-?\d+),00?$", r"\1", label) for label in names]  # A decimal comma.
    known = set(map(name_of, classes))
    blank = [optional and own not in known and bool(re.match(MISSING, own)) for own in names]
    names = [name_of(classes[0]) if out else own for own, out in zip(names, blank, strict=True)]
    try:
        return np.where(blank, -1, arrays.class_positions(names, classes))[codes]
    except RowError as error:
        row = int((codes == error.row).argmax())
        raise (
            RowError(row, error.problem) if names[error.row] else missing_cell(name, row)
        ) from None
