"""A table's rows, checked against a study."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedcredal.errors import InputError, RowError
from fedcredal.federation import scoring
from fedcredal.federation.files import PathLike
from fedcredal.federation.sample import Sample, prepare
from fedcredal.federation.study import PROTOTYPE, Study
from fedcredal.federation.study_table import Columns as Columns
from fedcredal.federation.study_table import StudyTable
from fedcredal.inputs import arrays
from fedcredal.inputs.cells import names_in
from fedcredal.inputs.delimited import LINE
from fedcredal.inputs.names import name_of
from fedcredal.inputs.tables import Progress
from fedcredal.types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Checked rows, as `release` and `prepare` take them.

    `labels` holds the study's classes, or numbers. `person` numbers the people in the order of
    their identifiers. `site` and `groups` hold names, and `lines` each row's place in the file.
    """

    outputs: Floats
    labels: NDArray[Any] | None
    person: Ints | None
    site: NDArray[Any] | None
    lines: Ints
    groups: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.outputs)

    def sample(self, study: Study) -> Sample:
        return prepare(study, self.outputs, self.labels, person=self.person)

    def take(self, rows: Bools | Ints) -> "Rows":
        labels, person, site = (
            None if cells is None else cells[rows]
            for cells in (self.labels, self.person, self.site)
        )
        groups = {name: cells[rows] for name, cells in self.groups.items()}
        return Rows(self.outputs[rows], labels, person, site, self.lines[rows], groups)


def read_rows(
    study: Study,
    path: PathLike,
    columns: Columns | None = None,
    site: str | None = None,
    *,
    groups: Sequence[str] = (),
    progress: Progress | None = None,
) -> Rows:
    """A table's rows; only those of `site`, if it is given and the table has a site column."""
    columns = columns or Columns()
    labelled = study.score != PROTOTYPE
    source = StudyTable(study, path, columns, [columns.label] * labelled)
    named = [
        name
        for name, usual in ((columns.site, "site"), (columns.person, "person"))
        if name != usual or source.has_other(name)
    ]
    if study.unit == "person":
        named.append(columns.person)
    for name in (*named, *groups):
        source.require(name)
    parts: dict[Any, list[Any]] = defaultdict(list)
    seen: dict[str, None] = {}
    for batch in source.table.batches(progress):
        if columns.site in named:
            with source.table.located(batch[LINE]):
                names, codes = names_in(source.cells(batch, columns.site))
                seen |= dict.fromkeys(names.head(20))
                own = _own_rows(study, site, names.to_list(), codes)
            batch = batch.filter(own)
            parts["site"].append(names.to_numpy()[codes[own]])
        if not len(batch):
            continue
        with source.table.located(batch[LINE]):
            parts["outputs"].append(scoring.checked_outputs(study, source.outputs(batch)))
            if labelled:
                parts["labels"].append(_labels(source, batch, columns.label))
            if columns.person in named:
                names, codes = names_in(source.cells(batch, columns.person))
                parts["person"].append(names.gather(codes))
            for name in dict.fromkeys(groups):
                names, codes = names_in(source.cells(batch, name), required=False)
                parts["group", name].append(names.to_numpy()[codes])
        parts["lines"].append(batch[LINE].to_numpy().astype(np.int64))
        if sum(map(len, parts["lines"])) > arrays.MOST_ROWS:
            raise InputError(f"{path} has more than the limit of {arrays.MOST_ROWS:,} rows")
    if not parts["lines"]:
        others = ", ".join(f"{name!r:.40}" for name in list(seen)[:20])
        detail = f" of site {site!r}. Its {columns.site!r} column holds {others}" if seen else ""
        raise InputError(f"{path} has no rows{detail}")
    person = pl.concat(parts["person"]).rank("dense") - 1 if parts["person"] else None
    rows = Rows(
        np.concatenate(parts["outputs"]),
        np.concatenate(parts["labels"]) if labelled else None,
        None if person is None else person.to_numpy().astype(np.int64),
        np.concatenate(parts["site"]) if parts["site"] else None,
        np.concatenate(parts["lines"]),
        {name: np.concatenate(parts["group", name]) for name in groups},
    )
    if not study.classes and _ends_in_totals(rows):
        raise InputError(
            f"{source.table.place(rows.lines[-1])} holds the totals of the rows above. Remove it"
        )
    return rows


def _ends_in_totals(rows: Rows) -> bool:
    """A spreadsheet's last row of sums would pass for one more row of a regression."""
    columns = [*rows.outputs.T, *([] if rows.labels is None else [rows.labels])]
    with np.errstate(all="ignore"):
        matches = [abs(cells[:-1].sum() / cells[-1] - 1) < 1e-4 for cells in columns]
    return len(rows) > 10 and len(columns) > 1 and all(matches)


def _labels(source: StudyTable, batch: pl.DataFrame, name: str) -> NDArray[Any]:
    if not (classes := source.study.classes):
        return source.numbers(batch, name)
    names, codes = names_in(source.cells(batch, name))
    try:
        positions = arrays.class_positions(names.to_list(), classes)
    except RowError as error:
        raise RowError(int((codes == error.row).argmax()), error.problem) from None
    return np.array(classes, dtype=object)[positions[codes]]


def _own_rows(study: Study, site: str | None, names: list[str], codes: Ints) -> Bools:
    """Which rows are the site's. A near miss is refused, since it would drop a row silently."""
    if site is None:
        return np.ones(len(codes), dtype=bool)
    own = name_of(site)
    for code, name in enumerate(names):
        if name != own and _letters(name) == _letters(own) and name not in (study.sites or ()):
            problem = (
                f"the site is {name!r:.60}, which is nearly {site!r}. Spell them alike, "
                "or if they are two sites, list both in the study"
            )
            raise RowError(int((codes == code).argmax()), problem)
    return np.array([name == own for name in names])[codes]


def _letters(name: str) -> str:
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", unicodedata.normalize("NFKC", name).casefold())
