"""Reads a site's rows from a file: finds a study's columns, and hands them to the Reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fedcredal.data.files import PathLike
from fedcredal.data.identifiers import LINE, missing_cell
from fedcredal.data.names import Columns, listed, name_of
from fedcredal.data.numbers import Numbers, SummaryRows, answers_as_digits
from fedcredal.data.table import Parquet, Progress, Table, open_table
from fedcredal.errors import InputError
from fedcredal.site.reading import Purpose, Reader, Reading, check_size
from fedcredal.study.layout import Layout, completed, enough_alone, output_headers
from fedcredal.study.study import Study
from fedcredal.types import Floats, Ints

_ADVICE = (
    ". If one has another name, give --column NAME=HEADER. "
    "If that is not its header, give --header-line"
)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows' cells, with the numbers in those of their columns that must hold one."""

    cells: pl.DataFrame
    numbers: Floats


class StudyTable:
    """A table file whose header has the columns that a study needs.

    `labelled` says whether the labels are read. If it is None, they are read if they are there.
    """

    def __init__(
        self, study: Study, path: PathLike, columns: Columns, *, labelled: bool | None
    ) -> None:
        self.study, self.columns = study, columns
        if not study.task.tabular:
            raise InputError(
                "masks are arrays, not rows of a table: use Python or a Flower app. For a table of "
                "tags, list the study's `classes`"
            )
        label = study.task.label_headers(columns.label) if labelled is not False else []
        outputs = output_headers(study, columns.outputs)
        if len(set(map(name_of, [*outputs, *label]))) < len(outputs) + len(label):
            raise InputError(f"one column cannot serve twice: {listed([*outputs, *label][-20:])}")
        choices = [outputs, *([outputs[k]] for k in enough_alone(study))]
        headers = [[*names, *label] for names in choices] + (choices if labelled is None else [])
        self.table: Table = open_table(path, headers, columns)
        self.layout = Layout(
            study, self.table.header, columns.roles, columns.outputs, str(self.table.path), _ADVICE
        )
        self.has, self.role = self.layout.has, self.layout.role
        self._used: set[int] = set()
        if labelled is None:
            labelled = self.role("label") is not None
        self.label_names = label = self.layout.labels() if labelled else []
        self._numeric = self.layout.output_names + ([] if study.task.classes else label)
        self._yes_or_no = set(label if study.strata.labelled else ())
        for name in (*self.layout.output_names, *label, *([columns.group] if study.groups else [])):
            self.require(name)
        self._places = [self.layout.place(name) for name in self._numeric]
        self._numbers = Numbers(columns.decimal, plain_points=self.table.is_comma_separated)

    def require(self, name: str) -> int:
        """The place of a column that is to be read."""
        if (place := self.layout.place(name)) not in self._used:
            self.table.check_calculated(place)
            self._used.add(place)
        return place

    def cells(self, frame: pl.DataFrame, name: str) -> pl.Series:
        return frame[str(self.require(name))].alias(name)

    def column_at(self, frame: pl.DataFrame, place: int) -> pl.Series:
        return frame.get_column(str(place))

    def role_in(self, frame: pl.DataFrame, role: str) -> pl.Series | None:
        return None if (name := self.role(role)) is None else self.cells(frame, name)

    def frames(
        self, progress: Progress | None = None, *, as_text: bool = False, verbatim: bool = False
    ) -> Iterator[pl.DataFrame]:
        """The table's cells, in batches. `as_text` keeps the spelling of a text file's numbers.

        `verbatim` does so more quickly, but only for writing them to a CSV file.
        """
        typed = not as_text and self.columns.decimal != "comma"
        return self.table.batches(progress, self._places if typed else (), verbatim)

    def batches(self, frames: Iterator[pl.DataFrame]) -> Iterator[Batch]:
        """The frames' numbers. The last batch comes only once the whole table has passed."""
        summaries, ready = SummaryRows(), None
        places = set(map(str, self._places))
        for frame in frames:
            if ready:
                yield ready
            ready = self.with_numbers(frame)
            others = [frame.get_column(name) for name in frame.columns if name not in places]
            numbers = ready.numbers
            if numbers.shape[1] == 1 and not self.label_names and self.has(self.columns.label):
                # Totals show only in two columns, so the label counts though it is not read.
                label = frame.get_column(str(self.layout.place(self.columns.label)))
                numbers = np.column_stack([numbers, label.cast(pl.Float64, strict=False)])
            summaries.add(numbers, pl.DataFrame(others))
        if not ready:
            return
        if found := summaries.find():
            raise InputError(
                f"{self.table.place(found[0])} holds the {found[1]} of other rows. Remove it, and "
                "any like it. If it is a real row, move it elsewhere in the table"
            )
        yield ready

    def outputs(self, batch: Batch) -> Floats:
        """The model's outputs in the study's order, not yet checked."""
        values = batch.numbers[:, : len(self.layout.output_names)]
        return completed(self.study, values, self.layout.only)

    def labels(self, batch: Batch) -> Any:
        """The labels, not yet checked; or None if they are not read."""
        if not self.label_names:
            return None
        if self.study.task.classes:
            return self.cells(batch.cells, self.label_names[0])
        values = batch.numbers[:, len(self.layout.output_names) :]
        return values if self.study.targets or self.study.classes else values[:, 0]

    def typed(self, batch: Batch) -> pl.DataFrame:
        """The batch's cells, with numbers in place of the text that they were read from."""
        schema = batch.cells.schema
        pairs = zip(map(str, self._places), batch.numbers.T, strict=True)
        numbers = [pl.Series(*pair) for pair in pairs if schema[pair[0]] == pl.String]
        return batch.cells.with_columns(numbers) if numbers else batch.cells

    def with_numbers(self, frame: pl.DataFrame) -> Batch:
        columns = [self.column_at(frame, place) for place in self._places]
        columns = [
            answers_as_digits(cells) if name in self._yes_or_no else cells
            for name, cells in zip(self._numeric, columns, strict=True)
        ]
        with self.table.located(frame[LINE]):
            numbers = self._numbers(columns, self._numeric)
            # A tag's label may be unknown, which its task judges.
            needed = numbers[:, : len(self._numeric) - len(self._yes_or_no)]
            if np.isnan(needed.min(initial=0)):
                row, column = np.argwhere(np.isnan(needed))[0].tolist()
                raise missing_cell(self._numeric[column], row)
        try:
            self._numbers.check_settled()
        except InputError as error:
            raise InputError(f"{self.table.path}: {error}") from None
        return Batch(frame, numbers)


@dataclass(frozen=True, eq=False, repr=False)
class TableRows(Reading):
    """The rows that were read from a file, and the place of each in it."""

    source: StudyTable
    lines: Ints


def read_rows(
    study: Study,
    path: PathLike,
    columns: Columns | None = None,
    site: str | None = None,
    *,
    progress: Progress | None = None,
    **settings: Any,
) -> TableRows:
    """A file's rows. The `site` and the `settings` are those of a Purpose."""
    purpose = Purpose(site, **settings)
    optional = study.is_alert and not purpose.needs_labels
    source = StudyTable(study, path, columns or Columns(), labelled=None if optional else True)
    reader, table, lines = Reader(source.layout, purpose), source.table, [np.zeros(0, np.int64)]
    if isinstance(table.source, Parquet):  # A small file can stand for a huge table.
        check_size(table.source.rows)
    roles = map(source.role, ("site", "censored", "event") if study.horizon else ("site",))
    for name in (*purpose.by, *filter(None, roles)):
        source.require(name)
    if reader.people and reader.people.place is not None:
        table.check_calculated(reader.people.place)

    def site_frames() -> Iterator[pl.DataFrame]:
        for frame in source.frames(progress):
            with table.located(frame[LINE]):
                keep = reader.site_mask(partial(source.column_at, frame))
            if keep is None or keep.any():
                yield frame if keep is None else frame.filter(keep)

    for batch in source.batches(site_frames()):
        with table.located(batch.cells[LINE]):
            column_at = partial(source.column_at, batch.cells)
            reader.add(source.outputs(batch), source.labels(batch), column_at)
        lines.append(batch.cells[LINE].to_numpy())
    with table.located(places := np.concatenate(lines)):
        return TableRows(**vars(reader.result()), source=source, lines=places)
