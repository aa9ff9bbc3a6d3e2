"""A user's table as scored rows that belong to sites, which are its own or are made by a split."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from fedcredal.data import arrays
from fedcredal.data.names import Columns, as_spelled_in
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.experiments.consortium import Scored, SimulatedSite
from fedcredal.site.admission import check_guesses, site_name
from fedcredal.site.frames import read_frame
from fedcredal.site.reading import Purpose, Reading
from fedcredal.site.rows import pick_chances
from fedcredal.site.study_table import read_rows
from fedcredal.study.study import Study
from fedcredal.study.tasks import own_scores
from fedcredal.types import Coded, Floats, Ints

Kind = Literal["equal", "label-skew", "shift", "unequal"]

# Every site needs a row to calibrate on and a row to measure on.
FEWEST_ROWS = 2
_SIZE_RATIO = 10
_DECILES = np.arange(1, 10) / 10
DEFAULT_SITES = 10
# Unless it is told how many, a site calibrates on this share of its rows.
CALIBRATION_SHARE = 0.75


@dataclass(frozen=True)
class Split:
    """How a simulation makes sites from one table.

    Parameters
    ----------
    kind : str
        "equal": at random. "unequal": at random, the largest site ten times the smallest.
        "label-skew": each class is shared out in random proportions; a numeric label's classes are
        its deciles. "shift": equal blocks in the order of a column.
    concentration : float
        For "label-skew", that of the proportions' Dirichlet law. Less is more skewed.
    along : str, optional
        For "shift", the column to sort by.

    Examples
    --------
    >>> Split("shift", along="age").kind
    'shift'
    """

    kind: Kind = "equal"
    concentration: float = 0.5
    along: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(f"the split must be one of {', '.join(get_args(Kind))}")
        if not 1e-3 <= self.concentration <= 1e6:
            raise InputError("the concentration must be from 0.001 to 1,000,000")
        if (self.kind == "shift") != (self.along is not None):
            raise InputError("the split 'shift' and `along`, the column to sort by, go together")

    def __call__(
        self, sites: int, labels: Floats | Ints, order: Floats, generator: np.random.Generator
    ) -> Ints:
        """Each row's site, from 0. `order` holds the values of the column `along`."""
        rows = len(labels)
        if rows < FEWEST_ROWS * sites:
            raise InputError(f"{rows:,} rows are too few for {sites:,} sites of {FEWEST_ROWS} rows")
        shuffled = generator.permutation(rows)
        site = np.empty(rows, dtype=np.int64)
        if self.kind == "shift":
            shuffled = shuffled[np.argsort(order[shuffled], kind="stable")]
        if self.kind in ("equal", "shift"):
            site[shuffled] = np.arange(rows) * sites // rows
            return site
        first, rest = np.split(shuffled, [FEWEST_ROWS * sites])
        site[first] = np.arange(len(first)) % sites
        if self.kind == "unequal":
            site[rest] = _in_proportion(len(rest), np.geomspace(_SIZE_RATIO, 1, sites))
            return site
        classes = labels[rest]
        if labels.dtype.kind != "i":
            classes = np.searchsorted(np.quantile(labels, _DECILES), classes)
        for label in np.unique(classes):
            shares = generator.dirichlet(np.full(sites, self.concentration))
            members = rest[classes == label]
            site[members] = _in_proportion(len(members), shares)
        return site


def _in_proportion(rows: int, shares: Floats) -> Ints:
    return np.searchsorted(np.cumsum(shares[:-1]) / shares.sum(), (np.arange(rows) + 0.5) / rows)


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
        split: Split | Kind | None = None,
        columns: Columns | None = None,
        scorer: own_scores.Scorer | None = None,
    ) -> "Population":
        """Read and score a `table`, which is a file's path, or a frame or mapping of columns."""
        split = Split(split) if isinstance(split, str) else split
        if not study.scoring.labelled:
            raise InputError(
                "a 'prototype' study cannot be simulated: its scores depend on each release, and "
                "its regions have no size to compare"
            )
        if split and study.pools:
            raise InputError("the study's `pools` name the table's sites, so it takes no split")
        check_guesses(study)
        along = [split.along] if split and split.along else []
        columns = columns or Columns()
        if isinstance(table, str | os.PathLike):
            read: Reading = read_rows(study, table, columns, by=along, private=False)
        elif arrays.header_of(table) is None:
            raise InputError("the table must be a file's path, a frame, or a mapping of columns")
        else:
            purpose = Purpose(by=along, private=False)
            read = read_frame(study, table, None, purpose, columns.roles, columns.outputs)
        rows, by = read.rows, read.by
        if remark := study.task.remark(rows.labels):
            warnings.warn(remark, FedcredalWarning, stacklevel=4)
        scored = Scored.of(study, rows, scorer)
        unit = np.arange(len(rows)) if rows.people is None else rows.people
        order = _ordered(by[along[0]], along[0]) if along else np.zeros(len(rows))
        if split:
            return cls(scored, unit, (), None, split, order)
        if "site" not in by:
            raise InputError("the table has no site column: name it, or give a split to make sites")
        names, site = by["site"]
        names = as_spelled_in(study.sites or (), names)
        return cls(scored, unit, tuple(map(site_name, names)), site, None, order)

    def sites(self, count: int | None, rows: int | None, seed: int) -> list[SimulatedSite]:
        """`count` sites that each calibrate on `rows` rows. The seed fixes them for all repeats."""
        generator = np.random.default_rng([seed, 0])
        stated: dict[str, int | None] = {}
        if self.split:
            count = count or DEFAULT_SITES
            labels: Any = self.scored.rows.labels
            first = np.unique(self.unit, return_index=True)[1]
            if labels.ndim > 1:
                labels = labels.reshape(len(labels), -1).mean(axis=1)
            site = self.split(count, labels[first], self.order[first], generator)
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
        chances = None
        if self.scored.study.unit == "person":
            people = np.unique(site * len(site) + self.unit, return_inverse=True)[1]
            chances = pick_chances(self.scored.study.task, replace(self.scored.rows, people=people))
        sites = []
        for k, name in names.items():
            starts, counts = np.unique(self.unit[members[k]], True, False, True)[1:]
            wanted = rows or stated.get(name) or max(int(CALIBRATION_SHARE * len(starts)), 1)
            if rows and self.split and self.split.kind == "unequal":
                wanted = max(round(rows * len(starts) / average), 1)
            pool = self.scored.study.pools and self.scored.study.roster.pool_of(name)
            sites.append(
                SimulatedSite(name, members[k], starts, counts, int(wanted), pool or None, chances)
            )
        return sites


def _ordered(column: Coded, name: str) -> Floats:
    """A column as numbers to sort by: its values if all are numbers, else their ranks as text."""
    text, codes = pl.Series(column[0]), column[1]
    if "" in column[0]:
        raise InputError(f"a value of {name!r} is missing, so its rows cannot be put in order")
    numbers = text.cast(pl.Float64, strict=False)
    if 0 < numbers.null_count() < len(text):
        word = text.filter(numbers.is_null())[0]
        raise InputError(f"the column {name!r} mixes numbers with text such as {word!r:.40}")
    return (text.rank() if numbers.has_nulls() else numbers).to_numpy().astype(float)[codes]
