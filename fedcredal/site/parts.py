"""Disjoint parts of a table: rows that are held back, that calibrate, and that are surveyed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.conformal.contour import rank
from fedcredal.errors import InputError
from fedcredal.privacy.noise import keyed_order
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.types import Bools, Ints


@dataclass(frozen=True)
class Part:
    """The rows or people at the places `start` to `stop` - 1 in a secret order.

    `order` names that order. It is None for a whole table, which needs none. Held-back rows take
    the first places, and surveyed rows the last.
    """

    order: str | None
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def holds(self, places: Ints | None) -> Bools | None:
        """Which rows are in it; None for all."""
        return None if places is None else (self.start <= places) & (places < self.stop)


def held_count(size: int, share: float) -> int:
    """How many of `size` rows or people are held back."""
    if not 0 <= share < 1:
        raise InputError("the share to hold back must be at least 0 and below 1, such as 0.2")
    return rank(share, size - 1)


def places(study: Study, rows: SiteRows, key: bytes) -> Ints:
    """Each row's place in the order that `key` gives. A person's rows share one place.

    To anyone without the key the order is uniform, whatever the rows hold, so each part is
    exchangeable with new rows, and a replaced row is in one part (docs/proofs/ledger.md). The rows
    are sorted first only so that a reordered file gives the same parts.
    """
    units = rows.people
    if units is None:
        columns: list[Any] = [*([] if rows.groups is None else [rows.groups]), *rows.outputs.T]
        if rows.labels is not None and study.classes:
            by_name = np.argsort(np.argsort([str(label) for label in study.classes]))
            columns.append(by_name[rows.labels.astype(np.int64)])
        elif rows.labels is not None:
            columns.append(rows.labels)
        with np.errstate(over="ignore"):
            units = np.argsort(np.lexsort(np.array(columns, dtype=np.float32)))
    return np.argsort(keyed_order(key, rows.size))[units]
