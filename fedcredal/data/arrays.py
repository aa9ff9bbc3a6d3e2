"""Arrays, lists and frames as checked NumPy arrays: numbers, labels, probabilities and logits."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from fedcredal.conformal import rows
from fedcredal.data.batches import untracked
from fedcredal.data.names import MISSING, cell_name, class_places, find_columns, name_of
from fedcredal.errors import InputError, RowError
from fedcredal.types import Bools, Coded, Floats, Ints

MOST_ROWS = 100_000_000
_ANSWERS = dict.fromkeys(("1", "1,0", "true", "t", "yes", "y"), 1.0)
_ANSWERS |= dict.fromkeys(("0", "0,0", "false", "f", "no", "n"), 0.0)
_TARGETS = (
    ". For several targets, list them in the study's `targets`. If these are batches, join them"
)

# So many logits are never all from 0 to 1 by chance.
_TELLING_VALUES = 50
# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**16


def numbers(values: Any, what: str) -> Floats:
    """`values` as float64, not copied if they already are. They need not be finite."""
    try:
        array = np.asarray(values := untracked(values))
        if array.dtype.kind not in "biufOU":
            raise InputError(f"{what} must be real numbers, not {array.dtype}")
        if array.ndim and len(array) > MOST_ROWS:
            raise InputError(f"{what} have more than the limit of {MOST_ROWS:,} rows")
        return array.astype(float, copy=False)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        items = values if isinstance(values, Sequence) else np.ravel(values).tolist()
        for place, value in enumerate(items):
            if np.ndim(value) == 0 and not _is_number(value):
                row = place // (len(items) // len(values))
                raise RowError(row, f"{what} must be numbers, but one is {value!r:.80}") from None
        raise InputError(f"{what} must be numbers, in rows of equal length: {error}") from None


def finite(array: Floats, what: str) -> Floats:
    """`array`, if it has no missing or infinite value."""
    with np.errstate(all="ignore"):
        suspect = not np.isfinite(array.sum())
    if suspect and not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0])
        problem = "missing (NaN)" if np.isnan(array[where]) else "infinite"
        raise RowError(int(where[0]), f"one of the {what} is {problem}. Fix or remove the row")
    return array


def column(values: Any, what: str) -> Floats:
    """One finite number a row."""
    return finite(_flat(numbers(values, what), what), what)


def header_of(outputs: Any) -> Any:
    """The column names of a frame or a mapping; None for anything else."""
    return list(outputs) if isinstance(outputs, Mapping) else getattr(outputs, "columns", None)


def is_numbered(header: Any) -> bool:
    """Whether a header is the numbers that pandas gives to columns with no names."""
    return type(header).__name__ == "RangeIndex"


def stacked(frame: Any, keys: Sequence[Any], what: str = "outputs") -> Floats:
    """These columns of a frame or a mapping, as a matrix. Its values need not be finite."""
    columns = [_flat(numbers(frame[key], what), what) for key in keys]
    if len({len(values) for values in columns}) != 1:
        raise InputError(f"the columns of the {what} must be equally long")
    return np.column_stack(columns)


def matrix(outputs: Any, names: Sequence[Any] | None, what: str = "outputs") -> Floats:
    """A matrix read by position, with a column for each of the `names` if there are any."""
    array = numbers(outputs, what)
    if array.ndim == 1 and (names is None or len(names) == 1):
        array = array[:, None]
    elif array.shape == (0,) and names is not None:
        array = array.reshape(0, len(names))
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        wanted = "columns" if names is None else f"{len(names)} ({_listed(names)})"
        advice = _TARGETS if names is not None and len(names) == 1 and array.ndim == 2 else ""
        raise InputError(
            f"{what} must have shape (rows, {wanted}), but have shape {array.shape}{advice}"
        )
    return array


def label_matrix(labels: Any, names: Sequence[Any]) -> Floats:
    """A matrix of labels with a column for each name, which in a frame may follow "label_".

    Text may be yes or no, and a value may be missing.
    """
    if (header := header_of(labels)) is None or is_numbered(header):
        return matrix(labels, names, "labels")
    header = list(header)
    for prefix in ("label_", ""):
        found = find_columns(header, [prefix + name_of(name) for name in names])
        if all(len(places) == 1 for places in found):
            columns = {k: _spelled_numbers(labels[header[k]]) for [k] in found}
            return stacked(columns, list(columns), "labels")
    raise InputError(
        f"the labels need one column for each of {_listed(names)}, but have {_listed(header)}"
    )


def _spelled_numbers(values: Any) -> Any:
    if np.asarray(untracked(values)).dtype.kind not in "OU":
        return values
    names, codes = coded(values, "labels")
    read = ("nan" if re.match(MISSING, n) else _ANSWERS.get(n.lower(), n) for n in names)
    return np.array(list(read), dtype=object)[codes]


def check_aligned(*parts: Any) -> None:
    """Rows are paired by position, so refuse pandas objects that hold them in different orders."""
    indexes = [part.index for part in parts if hasattr(getattr(part, "index", None), "isin")]
    for first, other in combinations(indexes, 2):
        if len(first) == len(other) and not first.equals(other) and first.isin(other).all():
            raise InputError(
                "the pandas indexes list the same rows in different orders, but rows are paired by "
                "position. Put them in one order, or give arrays if the positions are right"
            )


def are_probabilities(block: Floats) -> Bools:
    """Which rows are probabilities. A row's sum is rounded in the same way wherever it stands."""
    totals = np.ascontiguousarray(block).sum(axis=1)
    return (block.min(axis=1) >= 0) & (np.abs(totals - 1) <= _tolerance(block))


def _tolerance(block: Floats) -> float:
    """How far a row's sum may be from 1, if its probabilities are rounded to two decimals."""
    return min(0.005 * block.shape[1], 0.5) + 1e-6


def check_probabilities(block: Floats, first_row: int = 0) -> None:
    """Refuse rows that are not probabilities, even after rounding to two decimals."""
    if not len(block):
        return
    tolerance = _tolerance(block)
    with np.errstate(all="ignore"):
        totals = block @ np.ones(block.shape[1])
        clear = tolerance - 1e-9  # These totals are quick, and settle all but the very edge.
        if block.min() >= 0 and 1 - clear <= totals.min() and totals.max() <= 1 + clear:
            return
        if (sound := are_probabilities(block)).all():
            return
    row = int(np.argmin(sound))
    if not np.isfinite(block[row]).all():
        problem = "a probability is missing (NaN) or infinite. Fix or remove the row"
    elif block.shape[1] == 2 and abs(totals[row] - 1) < 1e-9:
        problem = (
            "a probability is not from 0 to 1. Divide percentages by 100. For logits, set "
            'outputs = "logits"'
        )
    elif block[row].min() < 0:
        problem = 'a probability is negative. If these are logits, set outputs = "logits"'
    elif abs(totals[row] - 100) <= 100 * tolerance:
        problem = "the probabilities look like percentages. Divide them by 100"
    else:
        problem = (
            f"the probabilities add up to {totals[row]:.4g}, not 1. Is a class missing, "
            "or are these logits or other raw scores?"
        )
    raise RowError(first_row + row, problem)


def class_positions(labels: Any, classes: Sequence[Any], *, optional: bool = False) -> Ints:
    """Each label's position among the classes. If labels are `optional`, a missing one is -1."""
    labels = labels if _is_polars_text(labels) else untracked(labels)
    first = labels[:1] if isinstance(labels, list | tuple) else labels
    if np.shape(first)[1:] == (len(classes),):
        raise InputError(
            "the labels have a column for each class, as one-hot labels do. Give each row's class, "
            "as in numpy.array(study.classes)[labels.argmax(axis=1)]"
        )
    (names, codes), known = coded(labels, "labels"), class_places(classes)
    # A file with decimal commas may write the class 1 as "1,0".
    places = [known.get(name, known.get(re.sub(r",00?$", "", name), -1)) for name in names]
    for code in (code for code, place in enumerate(places) if place < 0):
        if not re.match(MISSING, names[code]):
            problem = f"the label {names[code]!r:.80} is not among the study's classes"
            raise RowError(int((codes == code).argmax()), f"{problem} ({_listed(classes)})")
        if not optional:
            raise RowError(int((codes == code).argmax()), "the label is missing")
    return np.array(places, dtype=np.int64)[codes]


def coded(values: Any, what: str) -> Coded:
    """A column's different names, and each row's position among them. A blank is ""."""
    if _is_polars_text(values):
        from fedcredal.data.identifiers import text_codes

        distinct, codes = text_codes(values)
    else:
        distinct, codes = _factorized(untracked(values), what)
    spelled = ["" if _is_missing(value) else cell_name(value) for value in distinct]
    names, merged = np.unique(np.array(spelled, dtype=object), return_inverse=True)
    return names.tolist(), codes if (merged == np.arange(len(merged))).all() else merged[codes]


def answers(values: Any, what: str) -> Floats:
    """A column of 1 and 0, which may be written as true and false, or as yes and no."""
    names, codes = coded(values, what)
    digits = np.array([_ANSWERS.get(name.lower(), np.nan) for name in names])[codes]
    if (others := np.isnan(digits)).any():
        row = int(others.argmax())
        raise RowError(row, f"{what} must be 0 or 1, but this one is {names[codes[row]]!r:.60}")
    return digits


def _is_polars_text(values: Any) -> bool:
    """Whether it is a polars column of text, which polars numbers faster than Python does."""
    is_series = hasattr(values, "replace_strict")
    return is_series and not (values.dtype.is_object() or values.dtype.is_numeric())


def _factorized(values: Any, what: str) -> tuple[list[Any], Ints]:
    """A column's different values, and each row's position among them."""
    array = _flat(np.asarray(values, dtype=object if isinstance(values, list) else None), what)
    if array.dtype.kind in "iu" and array.size and int(array.max()) - int(array.min()) < 4096:
        low = int(array.min())
        offsets = array.astype(np.int64, copy=False) - low
        present = np.bincount(offsets) > 0
        codes = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
        return [low + k for k in np.flatnonzero(present).tolist()], codes
    if array.dtype.kind in "fb":
        distinct, codes = np.unique(array, return_inverse=True)
        return distinct.tolist(), codes
    items = array.tolist()
    if array.dtype == object and {bool, np.bool_} & set(map(type, items)):
        # True equals 1, so as keys the two would be one value.
        items = [str(item) if isinstance(item, bool | np.bool_) else item for item in items]
    try:
        seen = {value: k for k, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        raise InputError(f"{what} must be one name or number a row") from None
    return list(seen), np.fromiter(map(seen.__getitem__, items), np.int64, len(items))


def _flat(array: Any, what: str) -> Any:
    if array.ndim != 1 and array.shape[1:] != (1,):
        advice = _TARGETS if what == "labels" else ""
        raise InputError(f"{what} must have one value a row, but have shape {array.shape}{advice}")
    return array.reshape(-1)


def _is_missing(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA gives NA again.
    return value is None or (value == value) is not True


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:12])) + (", ..." if len(names) > 12 else "")


def from_logits(values: Floats, *, exclusive: bool) -> Floats:
    """Probabilities: each row's softmax if classes are `exclusive`, else each value's sigmoid.

    A row that has no probabilities, such as one with a NaN, gets NaN.
    """
    if not exclusive or values.shape[1] == 1:
        return scipy.special.expit(values)
    chances = np.empty(values.shape)

    def fill(block: slice) -> None:
        with np.errstate(invalid="ignore"):
            weights = np.add(values[block], rows.least(-values[block]), out=chances[block])
            np.exp(weights, out=weights)
            weights /= weights.sum(axis=1, keepdims=True)

    rows.in_blocks(fill, len(values), max(_BLOCK_VALUES // values.shape[1], 1))
    return chances


def check_are_logits(low: float, high: float, count: int) -> None:
    """Refuse `count` outputs that range from `low` to `high`, if they must be probabilities."""
    if count >= _TELLING_VALUES and 0 <= low < high <= 1:
        raise InputError(
            'the study says outputs = "logits", but every output is from 0 to 1, as probabilities '
            "are. Give the model's raw logits, or take `outputs` out of the study"
        )
