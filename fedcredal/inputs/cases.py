"""Cases that are arrays, from NumPy or torch, or from any iterable of them."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from fedcredal.errors import InputError, RowError
from fedcredal.inputs.batches import items_of, plain

NOT_PIXELS = (
    "a case has only one value. Each case, such as a scan, is an array of its own: privacy "
    "protects cases, and pixels are not patients. For tags, list the study's `classes`"
)


def is_array(values: Any) -> bool:
    return hasattr(values, "shape")


def is_floating(values: Any) -> bool:
    """Whether they are a plain array or a tensor, of floating-point numbers."""
    if hasattr(type(values), "is_floating_point"):
        return bool(values.is_floating_point())
    return type(values) is np.ndarray and values.dtype.kind == "f"


def check_has_cases(shape: tuple[int, ...], what: str) -> None:
    if np.prod(shape[1:]) < 2:
        raise InputError(f"the {what} have shape {tuple(shape)}, so {NOT_PIXELS}")


def each_item(values: Any, what: str) -> Iterator[Any]:
    """Along an array's first axis, or an iterable's items. Each is a case, or a batch of them."""
    if hasattr(values, "columns") or isinstance(values, str | Mapping):
        raise InputError(f"the {what} must be arrays. For a table of tags, list `classes`")
    if is_array(values):
        check_has_cases(values.shape, what)
    elif not (isinstance(values, Iterable) or hasattr(values, "__getitem__")):
        raise InputError(f"the {what} must be an array, or an iterable of cases")
    return items_of(values)


def batch_shape(shape: tuple[int, ...], axes: int | None, row: int) -> tuple[int, ...]:
    """An item's shape as (cases, *one case's shape), without its channels of size 1."""
    if axes is None:
        own = tuple(length for length in shape if length != 1)
        if len(own) > 2:
            raise InputError(
                f"an item has shape {shape}, which may be one volume, a batch of images, or an "
                "image with channels. Set the study's `axes` to the number of axes in one case: "
                "2 for images, or 3 for volumes. Of several channels, give only one class's"
            )
        before: tuple[int, ...] = ()
    else:
        while len(shape) > axes and shape[-1] == 1:
            shape = shape[:-1]
        before, own = shape[:-axes], shape[-axes:]
        if len(own) < axes or prod(before[1:]) != 1:
            raise not_cases(shape, axes)
    if prod(own) < 2:
        raise RowError(row, NOT_PIXELS)
    return prod(before), *own


def check_has_one_reading(shape: tuple[int, ...], axes: int | None) -> None:
    """Refuse an item that could be one case with a channel last, or a batch of cases with one."""
    if axes and len(shape) == axes + 1 and shape[-1] == 1 != shape[0]:
        raise InputError(
            f"with axes = {axes}, an item of shape {tuple(shape)} may be one case or a batch of "
            f"{shape[0]}. Drop its last axis, as in item[..., 0], and do not count that in `axes`"
        )


def not_cases(shape: tuple[int, ...], axes: int | None) -> InputError:
    return InputError(
        f"the study has axes = {axes}, but the shape {tuple(shape)} is not that of such cases. "
        "Before a case's axes there may be one for the batch, and channels of size 1. Of several "
        "channels, give only one class's, as in outputs[:, 1]"
    )


def array_of(values: Any, what: str, *, floating: bool = True) -> Any:
    """Not copied if it need not be, and in its own precision."""
    values = [plain(part) for part in values] if isinstance(values, list | tuple) else plain(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the {what} of one case must be a regular array") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"the {what} must be real numbers, not {array.dtype}")
    if not floating or array.dtype in (np.float16, np.float32, np.float64):
        return array
    return array.astype(np.float32 if array.itemsize <= 2 else float)
