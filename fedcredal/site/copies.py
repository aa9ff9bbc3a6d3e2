"""Noticing rows that were copied from one table to another. To notice none proves nothing."""

import numpy as np
from scipy.special import bdtrc

from fedcredal.site.table_keys import MOST_ROW_KEYS, NO_KEYS, TableKeys, among
from fedcredal.types import Keys

# The chance that two tables of different rows are said to overlap.
FALSE_ALARM = 1e-6


def copied(table: TableKeys, marks: set[str], rows: Keys, people: Keys = NO_KEYS) -> str | None:
    """In words, what a table shares with an earlier one, which had these marks and this sketch.

    The rows of the sorted `people` are left out: their identifiers account for them.
    """
    own, units = table.row_keys[table.sketch], table.rows.people
    if not (table.marks & marks or among(own, rows).any()):
        return None
    strangers = np.ones(len(own), dtype=bool)
    if len(people):
        strangers = ~among(
            table.people[table.sketch if units is None else units[table.sketch]], people
        )
    if table.marks & marks and strangers.all():
        return "the same rows"
    ends = [keys[-1] for keys in (own, rows) if len(keys) == MOST_ROW_KEYS]
    end = min(ends, default=np.uint64(2**64 - 1))
    share = shared_rows(rows[rows < end], own[strangers & (own < end)])
    return f"about {max(share * strangers.mean(), 0.01):.0%} of the same rows" if share else None


def shared_rows(first: Keys, second: Keys) -> float:
    """The share of the second's keys that are in the first; 0 if chance explains them.

    Coarse outputs make different people's rows equal. If the tables are exchangeable, a value
    that occurs twice is split between them with a known chance, and copied rows are split always.
    """
    if not (len(first) and len(second)):
        return 0.0
    first, second = np.sort(first), np.sort(second)
    values, times = np.unique(np.concatenate([first, second]), return_counts=True)
    pairs = values[times == 2]
    split = np.count_nonzero(among(pairs, first) & among(pairs, second))
    if not split:
        return 0.0
    total = len(first) + len(second)
    chance = 2 * len(first) * len(second) / (total * (total - 1))
    beyond_chance = bdtrc(split - 1, len(pairs), chance) < FALSE_ALARM
    return float(among(second, first).mean()) if beyond_chance else 0.0
