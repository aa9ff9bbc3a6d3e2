"""Tensors and lists of batches, as one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedcredal.errors import InputError, RowError


def untracked(values: Any) -> Any:
    """Torch tensors as arrays, and a list of batches as one array. All else stays as it is.

    Flat arrays of one length are rows, and not batches.
    """
    if hasattr(type(values), "detach"):
        tensor = values.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if not _is_list_of_arrays(values):
        return values
    shapes = {value.shape for value in values}
    if len(shapes) > 1 or values[0].ndim > 1:
        return _joined(values)
    return values if type(values[0]) is np.ndarray else np.array([untracked(v) for v in values])


def unbatched(values: Any, rows: int) -> Any:
    """Join a list of batches of any size, if that is what gives so many `rows`."""
    if _is_list_of_arrays(values) and len(values) != rows == sum(len(v) for v in values if v.ndim):
        return _joined(values)
    return values


def check_not_ragged(values: Any, width: int) -> None:
    """Refuse a list of rows of which some are short, which would be joined as batches are."""
    if _is_list_of_arrays(values) and max(shapes := [v.shape for v in values]) == (width,):
        row = next((k for k, shape in enumerate(shapes) if shape != (width,)), None)
        if row is not None and width > 1:
            raise RowError(row, f"it has fewer than the {width} outputs of the other rows")


def _is_list_of_arrays(values: Any) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) > 0
        and all(type(value) is np.ndarray or hasattr(type(value), "detach") for value in values)
    )


def _joined(batches: Sequence[Any]) -> Any:
    parts = [np.atleast_1d(untracked(batch)) for batch in batches]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise InputError(f"the batches cannot be joined: their rows have shapes {sorted(shapes)}")
    # A common type could round the long whole numbers of one batch for the sake of another.
    mixed = len({part.dtype.kind for part in parts}) > 1
    return np.concatenate(parts, dtype=object if mixed else None)
