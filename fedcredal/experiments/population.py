"""A user's table as scored rows that belong to sites."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fedcredal.errors import InputError
from fedcredal.experiments.consortium import CALIBRATION_SHARE, Site
from fedcredal.experiments.scored import Scored
from fedcredal.experiments.splits import FEWEST_ROWS, Split
from fedcredal.federation import scoring
from fedcredal.federation.sample import checked_people
from fedcredal.federation.site import site_name
from fedcredal.federation.study import PROTOTYPE, Study
from fedcredal.federation.study_table import Columns, output_headers
from fedcredal.federation.tabular import Rows, read_rows
from fedcredal.inputs import arrays
from fedcredal.inputs.names import name_of, positions
from fedcredal.types import Floats, Ints

DEFAULT_SITES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Population:
    """Scored rows, with each one's unit (its row, or its person at its site) and site."""

    scored: Scored
    unit: Ints
    names: tuple[str, ...]
    site: Ints | None
    split: Split | None
    order: Floats

    @classmethod
    def of(
        cls,
        study: Study,
        table: Any,
        split: Split | None = None,
        columns: Columns | None = None,
        scorer: scoring.Scorer | None = None,
    ) -> "Population":
        """`table` is a file's path, or a frame or mapping with the same columns."""
        if study.score == PROTOTYPE:
            raise InputError(
                "a 'prototype' study cannot be simulated: its scores depend on each release, and "
                "its regions have no size to compare"
            )
        along = [split.along] if split and split.along else []
        if isinstance(table, str | os.PathLike):
            rows = read_rows(study, table, columns, groups=along)
        else:
            rows = _frame_rows(study, table, columns or Columns(), along)
        scored = Scored.of(study, rows.outputs, rows.labels, scorer)
        people = checked_people(study, rows.person, len(rows))
        unit = np.arange(len(rows)) if people is None else people
        order = _ordered(rows.groups[along[0]], along[0]) if along else np.zeros(len(rows))
        if split:
            return cls(scored, unit, (), None, split, order)
        if rows.site is None:
            raise InputError("the table has no site column: name it, or give a split to make sites")
        distinct, codes = arrays.factorize(rows.site, "sites")
        names, merged = np.unique([site_name(name_of(n)) for n in distinct], return_inverse=True)
        used, site = np.unique(merged[codes], return_inverse=True)
        return cls(scored, unit, tuple(names[used].tolist()), site, None, order)

    def sites(self, count: int | None, rows: int | None, seed: int) -> list[Site]:
        """`count` sites that each calibrate on `rows` rows. The seed fixes them for all repeats."""
        generator = np.random.default_rng([seed, 0])
        stated: dict[str, int | None] = {}
        if self.split:
            count = count or DEFAULT_SITES
            first = np.unique(self.unit, return_index=True)[1]
            site = self.split(count, self.scored.labels[first], self.order[first], generator)
            site = site[self.unit]
            names = {k: f"site {k + 1:0{len(str(count))}}" for k in range(count)}
        else:
            assert self.site is not None
            if (count or 0) > len(self.names):
                raise InputError(
                    f"the table has {len(self.names)} sites, not {count}. A split can make more"
                )
            chosen = np.sort(generator.permutation(len(self.names))[:count])
            site, names = self.site, {k: self.names[k] for k in chosen}
            stated = self.scored.study.sites or {}
        by_site = np.lexsort((self.unit, site))
        members = np.split(by_site, np.cumsum(np.bincount(site))[:-1])
        average = (self.unit.max() + 1) / len(names)
        sites = []
        for k, name in names.items():
            starts, counts = np.unique(self.unit[members[k]], True, False, True)[1:]
            if len(starts) < FEWEST_ROWS:
                raise InputError(f"site {name!r} has one {self.scored.study.unit}: it needs two")
            wanted = rows or stated.get(name) or int(CALIBRATION_SHARE * len(starts))
            if rows and self.split and self.split.kind == "unequal":
                wanted = max(round(rows * len(starts) / average), 1)
            sites.append(Site(name, members[k], starts, counts, int(wanted)))
        return sites


def _frame_rows(study: Study, frame: Any, columns: Columns, along: list[str]) -> Rows:
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        raise InputError("the table must be a file's path, a frame, or a mapping of columns")
    header = list(frame if isinstance(frame, Mapping) else frame.columns)

    def column(name: Any) -> Any:
        return np.asarray(frame[header[positions(header, [name])[0]]])

    roles = [columns.label, columns.site, columns.person]
    names = scoring.output_columns(study) or [n for n in header if name_of(n) not in roles + along]
    headers = output_headers(study, columns) or names
    outputs = {name: column(heading) for name, heading in zip(names, headers, strict=True)}
    present = set(map(name_of, header)) - set(map(name_of, headers))
    site, person = (
        column(name) if name in present or name != usual else None
        for name, usual in ((columns.site, "site"), (columns.person, "person"))
    )
    matrix = scoring.output_matrix(study, outputs)
    groups = {name: column(name) for name in along}
    if any(len(cells) != len(matrix) for cells in (site, *groups.values()) if cells is not None):
        raise InputError("the table's columns must be equally long")
    return Rows(matrix, column(columns.label), person, site, np.arange(len(matrix)), groups)


def _ordered(cells: Any, name: str) -> Floats:
    """A column as numbers to sort by: its values if all are numbers, else their ranks as text."""
    distinct, codes = arrays.factorize(cells, f"values of {name!r}")
    text = pl.Series([name_of(value) for value in distinct])
    numbers = text.cast(pl.Float64, strict=False)
    if 0 < numbers.null_count() < len(text):
        word = text.filter(numbers.is_null())[0]
        raise InputError(f"the column {name!r} mixes numbers with text such as {word!r:.40}")
    return (text.rank() if numbers.has_nulls() else numbers).to_numpy().astype(float)[codes]
