"""Finding a study's columns in a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from fedcredal.errors import InputError
from fedcredal.federation import scoring
from fedcredal.federation.files import PathLike
from fedcredal.federation.study import Study
from fedcredal.inputs.cells import Numbers, find_columns
from fedcredal.inputs.names import name_of
from fedcredal.inputs.tables import Table, open_table
from fedcredal.types import Floats


@dataclass(frozen=True)
class Columns:
    """Where a file keeps things.

    `outputs` maps a class, or "prediction", to its header; `{"*": "p_*"}` maps them all.
    """

    label: str = "label"
    site: str = "site"
    person: str = "person"
    outputs: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str | None = None


class StudyTable:
    """A table whose header has the columns that a study needs, and those in `needed`."""

    def __init__(
        self, study: Study, path: PathLike, columns: Columns, needed: Sequence[str] = ()
    ) -> None:
        self.study = study
        scoring.score_of(study)  # A table cannot hold a function of the user's own.
        self.output_names = output_headers(study, columns)
        self._names = [*self.output_names, *needed]
        if len(set(map(name_of, self._names))) < len(self._names):
            raise InputError(f"one column cannot serve twice: {', '.join(self._names[-20:])}")
        self.table: Table = open_table(
            path, self._names, encoding=columns.encoding, sheet=columns.sheet
        )
        found = find_columns(self.table.header, self._names)
        self._places = dict(zip(self._names, found, strict=True))
        self._numbers: dict[str, Numbers] = defaultdict(Numbers)
        for name in self._names:
            self.require(name)

    def has(self, name: str) -> bool:
        if name not in self._places:
            self._places[name] = find_columns(self.table.header, [*self._names, name])[-1]
        return bool(self._places[name])

    def has_other(self, name: str) -> bool:
        """Whether there is such a column, and it is not one of the model's outputs."""
        taken = [self._places[output] for output in self.output_names]
        return self.has(name) and self._places[name] not in taken

    def require(self, name: str) -> None:
        path, header = self.table.path, self.table.header
        if not self.has(name):
            shown = ", ".join(f"{text!r:.40}" for text in header[:20])
            raise InputError(
                f"{path} has no column named {name!r}. Its columns are {shown}. "
                "If one has another name, give --column NAME=HEADER"
            )
        if len(self._places[name]) > 1:
            raise InputError(f"{path} has more than one column named {name!r}")

    def cells(self, batch: pl.DataFrame, name: str) -> pl.Series:
        return batch[str(self._places[name][0])].alias(name)

    def numbers(self, batch: pl.DataFrame, name: str) -> Floats:
        return self._numbers[name](self.cells(batch, name))

    def outputs(self, batch: pl.DataFrame) -> Floats:
        """The model's outputs, not yet checked beyond being finite."""
        return np.column_stack([self.numbers(batch, name) for name in self.output_names])

    def with_numbers(self, batch: pl.DataFrame, outputs: Floats) -> pl.DataFrame:
        """The batch with `outputs` in place of the text that they were read from."""
        places = [str(self._places[name][0]) for name in self.output_names]
        pairs = zip(places, outputs.T, strict=True)
        return batch.with_columns(pl.Series(*p) for p in pairs if batch[p[0]].dtype == pl.String)


def output_headers(study: Study, columns: Columns) -> list[str]:
    """The header of each of the study's outputs, in order."""
    names = [name_of(name) for name in scoring.output_columns(study) or ()]
    renamed = {name_of(name): header for name, header in columns.outputs.items()}
    pattern = renamed.pop("*", "*")
    if unknown := renamed.keys() - set(names):
        raise InputError(f"the study has no column {min(unknown)!r} to rename, only {names[:20]}")
    return [renamed.get(name, pattern.replace("*", name)) for name in names]
