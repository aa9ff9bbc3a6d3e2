"""The highest targets that keep each guarantee. Proofs: docs/guarantees.md."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil

import numpy as np

from fedcredal.conformal.contour import decimal, rank
from fedcredal.privacy.offsets import Offsets
from fedcredal.types import Floats

# Absorbs rounding and the tails that `Offsets` leaves out, relative to the number of rows.
_MARGIN = 1e-11


def first_target(level: float, rows: int, offsets: Offsets) -> int:
    """Bounded offsets give a certain superset, and unbounded ones coverage on average."""
    if offsets.a is not None:
        return rank(level, rows) - offsets.a
    i, chances = offsets.first()
    return _highest(
        lambda target: np.maximum(target + i, 0) @ chances,
        _allowed(level, rows),
        start=rank(level, rows),
        lowest=-int(i[-1]),
    )


def later_target(
    level: float, rows: int, offsets: Offsets, rate: float, earlier: Sequence[int]
) -> int | None:
    """The target after the `earlier` ones, or None if it would be no higher than they are."""
    if offsets.b is not None:
        target = rank(level, rows) - offsets.b
        return target if target > earlier[-1] else None
    (i, i_chances), (j, j_chances) = offsets.first(), offsets.later()
    pivot = max(earlier[-1] + ceil(3 / offsets.rise), 0)
    spill = np.maximum(earlier[0] + i - pivot, 0) @ i_chances
    spill += np.maximum(earlier[-1] + j - pivot, 0) @ j_chances

    def misses(target: int) -> float:
        room = np.maximum(target + j - pivot, 0)
        return pivot + spill + (room + np.expm1(-rate * room) / np.expm1(rate)) @ j_chances

    target = _highest(misses, _allowed(level, rows), rank(level, rows), lowest=earlier[-1])
    return target if target > earlier[-1] else None


def class_target(share: Fraction, offsets: Offsets) -> int:
    """One target for classes of every size, relative to share * (size + 1), in units."""
    if offsets.a is not None:
        return 1 - share.denominator - offsets.a
    i, chances = offsets.first()
    return _highest(
        lambda target: np.maximum(target + i + share.denominator - 1, -share.numerator) @ chances,
        allowed=-1e-9,
        start=0,
        lowest=-int(i[-1]) - 2 * share.denominator,
    )


def _allowed(level: float, rows: int) -> float:
    return float(decimal(level) * (rows + 1)) - _MARGIN * (rows + 1)


def _highest(
    misses: Callable[[int], float | Floats], allowed: float, start: int, lowest: int
) -> int:
    """The highest target, from `lowest` up, whose expected misses are allowed."""
    low, high, step = lowest, max(start, lowest + 1), 1
    while misses(high) <= allowed:
        low, high, step = high, high + step, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if misses(middle) <= allowed else (low, middle)
    return low
