"""A study's columns in a table, and their numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from fedcredal.errors import InputError
from fedcredal.files import PathLike
from fedcredal.inputs.names import listed, name_of
from fedcredal.site.rows import check_model
from fedcredal.study import scoring
from fedcredal.study.study import Study
from fedcredal.tables.cells import LINE, find_columns, names_in
from fedcredal.tables.columns import NO_COLUMN, Columns
from fedcredal.tables.numbers import Numbers
from fedcredal.tables.summary_rows import SummaryRows, captioned
from fedcredal.tables.table import Progress, Table, open_table
from fedcredal.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows' cells, with the numbers in those of their columns that must hold one."""

    cells: pl.DataFrame
    numbers: Floats


class StudyTable:
    """A table whose header has the columns that a study needs, and `label` if it is `labelled`."""

    def __init__(self, study: Study, path: PathLike, columns: Columns, *, labelled: bool) -> None:
        self.study, self.columns = study, columns
        label = [columns.label] * (labelled and study.scoring.labelled)
        outputs = output_headers(study, columns)
        if len(set(map(name_of, [*outputs, *label]))) < len(outputs) + len(label):
            raise InputError(f"one column cannot serve twice: {listed([*outputs, *label][-20:])}")
        choices = [outputs, *([name] for name in outputs if scoring.takes_one_probability(study))]
        self.table: Table = open_table(path, [[*names, *label] for names in choices], columns)
        self._names = [*outputs, *label]
        self._places = dict(
            zip(self._names, find_columns(self.table.header, self._names), strict=True)
        )
        present = [name for name in outputs if self.has(name)]
        self._only = outputs.index(present[0]) if len(choices) > 1 and len(present) == 1 else None
        self.output_names = outputs if self._only is None else present
        self._numeric = [*self.output_names, *label * (not study.classes)]
        for name in (*self.output_names, *label, *[columns.group] * bool(study.groups)):
            self.require(name)
        self._numbers = Numbers(columns.decimal, plain_points=self.table.is_comma_separated)

    def has(self, name: str) -> bool:
        if name not in self._places:
            self._places[name] = find_columns(self.table.header, [*self._names, name])[-1]
        return bool(self._places[name])

    def role(self, usual: str) -> str | None:
        """The header of the site, person or model, if the table has one that is not an output."""
        name = getattr(self.columns, usual)
        taken = [self._places[output] for output in self.output_names]
        if name == NO_COLUMN or (
            name == usual and (not self.has(name) or self._places[name] in taken)
        ):
            return None
        self.require(name)
        return name

    def require(self, name: str) -> None:
        if not self.has(name):
            raise InputError(
                f"{self.table.path} has no column named {name!r}. Its columns are "
                f"{listed(self.table.header)}. If one has another name, give --column NAME=HEADER. "
                "If that is not its header, give --header-line"
            )
        if len(self._places[name]) > 1:
            raise InputError(f"{self.table.path} has more than one column named {name!r}")

    def cells(self, frame: pl.DataFrame, name: str) -> pl.Series:
        return frame[str(self._places[name][0])].alias(name)

    def frames(
        self, progress: Progress | None = None, *, as_text: bool = False
    ) -> Iterator[pl.DataFrame]:
        """`as_text` keeps the spelling of a text file's numbers."""
        typed = not as_text and self.columns.decimal != "comma"
        return self.table.batches(
            progress, [self._places[n][0] for n in self._numeric] if typed else ()
        )

    def batches(self, frames: Iterator[pl.DataFrame]) -> Iterator[Batch]:
        """The frames' numbers. The last batch comes only once the whole table has passed."""
        summaries, ready, model = SummaryRows(), None, self.study.model and self.role("model")
        for frame in frames:
            if ready:
                yield ready
            ready = self.with_numbers(frame)
            summaries.add(ready.numbers, frame[LINE])
            if model:
                check_model(self.study, *names_in(self.cells(frame, model))[0])
        if not ready:
            return
        known = {str(places[0]) for places in self._places.values() if places}
        if found := summaries.find() or captioned(ready.cells, known):
            raise InputError(
                f"{self.table.place(found[0])} holds the {found[1]} of the other rows. Remove it. "
                "If it is a real row, move it to the middle of the table"
            )
        yield ready

    def outputs(self, batch: Batch) -> Floats:
        """The model's outputs in the study's order, not yet checked beyond being finite."""
        if self._only is not None:
            return scoring.with_complement(batch.numbers[:, 0], self._only)
        return batch.numbers[:, : len(self.output_names)]

    def groups(self, frame: pl.DataFrame) -> Ints | None:
        if not self.study.groups:
            return None
        return scoring.group_positions(self.study, *names_in(self.cells(frame, self.columns.group)))

    def typed(self, batch: Batch) -> pl.DataFrame:
        """The batch's cells, with numbers in place of the text that they were read from."""
        places = [str(self._places[name][0]) for name in self._numeric]
        schema, pairs = batch.cells.schema, zip(places, batch.numbers.T, strict=True)
        return batch.cells.with_columns(pl.Series(*p) for p in pairs if schema[p[0]] == pl.String)

    def with_numbers(self, frame: pl.DataFrame) -> Batch:
        columns = [frame.get_column(str(self._places[name][0])) for name in self._numeric]
        with self.table.located(frame[LINE]):
            numbers = self._numbers(columns, self._numeric)
        try:
            self._numbers.check_settled()
        except InputError as error:
            raise InputError(f"{self.table.path}: {error}") from None
        return Batch(frame, numbers)


def output_headers(study: Study, columns: Columns) -> list[str]:
    """The header of each of the study's outputs, in order. A custom score reads a `prediction`."""
    names: Sequence[str] = [name_of(name) for name in study.scoring.columns or ("prediction",)]
    renamed = {name_of(name): header for name, header in columns.outputs.items()}
    pattern = renamed.pop("*", "*")
    if unknown := renamed.keys() - set(names):
        raise InputError(
            f"the study has no column {min(unknown)!r} to rename, only {listed(names)}"
        )
    return [renamed.get(name, pattern.replace("*", name)) for name in names]
