"""Holding rows back from a release, for the audit."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl

from fedcredal.errors import InputError
from fedcredal.federation.planning import held_count
from fedcredal.federation.study import PROTOTYPE, Study
from fedcredal.federation.study_table import Columns, StudyTable
from fedcredal.federation.tabular import Rows
from fedcredal.inputs.delimited import LINE
from fedcredal.inputs.table_output import write_table
from fedcredal.types import Bools, Ints


def held_back(rows: Rows, share: float, key: bytes) -> Bools:
    """Which rows to hold back: a share of the rows, or of the people with all their rows.

    To anyone without `key` the choice is uniform, whatever the rows hold, so the rest stay
    exchangeable and their release private (docs/privacy-officers.md). The rows are sorted first
    only so that a reordered file gives the same choice.
    """
    if rows.person is not None:
        units = np.unique(rows.person, return_inverse=True)[1]
    else:
        columns = [*rows.outputs.T]
        if rows.labels is not None:
            numeric = rows.labels.dtype.kind == "f"
            columns.append(rows.labels if numeric else _codes(rows.labels.tolist()))
        with np.errstate(over="ignore"):
            units = np.argsort(np.lexsort(np.array(columns, dtype=np.float32)))
    size = int(units.max()) + 1
    if not (count := held_count(size, share)):
        raise InputError(f"a share of {share:g} holds back none of {size:,} rows or people")
    lots = np.frombuffer(hashlib.shake_256(key).digest(8 * size), dtype="<u8")
    held = np.zeros(size, dtype=bool)
    held[np.argpartition(lots, count - 1)[:count]] = True
    return held[units]


def write_rows(study: Study, table: Path, columns: Columns, lines: Ints, path: Path) -> None:
    """Copy the rows on these `lines`, which rise, with all their columns."""
    source = StudyTable(study, table, columns, [columns.label] * (study.score != PROTOTYPE)).table

    def chosen(batch: pl.DataFrame) -> pl.DataFrame:
        own = batch[LINE].to_numpy()
        nearest = lines[np.minimum(np.searchsorted(lines, own), len(lines) - 1)]
        return batch.filter(nearest == own).drop(LINE)

    write_table(path, source.header, map(chosen, source.batches()))


def _codes(labels: list[object]) -> list[int]:
    order = {label: code for code, label in enumerate(sorted(set(labels), key=str))}
    return [order[label] for label in labels]
