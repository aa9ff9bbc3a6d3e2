"""A file, handed to the reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fedcredal.files import PathLike
from fedcredal.site.reading import Purpose, Reader, Reading, check_size
from fedcredal.study.study import Study
from fedcredal.tables.cells import LINE
from fedcredal.tables.columns import Columns
from fedcredal.tables.study_table import StudyTable
from fedcredal.tables.table import Parquet, Progress
from fedcredal.types import Ints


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

    def own_frames() -> Iterator[pl.DataFrame]:
        for frame in source.frames(progress):
            with table.located(frame[LINE]):
                keep = reader.own_rows(partial(source.column_at, frame))
            if keep is None or keep.any():
                yield frame if keep is None else frame.filter(keep)

    for batch in source.batches(own_frames()):
        with table.located(batch.cells[LINE]):
            column_at = partial(source.column_at, batch.cells)
            reader.add(source.outputs(batch), source.labels(batch), column_at)
        lines.append(batch.cells[LINE].to_numpy())
    with table.located(places := np.concatenate(lines)):
        return TableRows(**vars(reader.result()), source=source, lines=places)
