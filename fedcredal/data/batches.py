"""Tensors, sparse matrices, loaders and iterables, as NumPy arrays.

Batches of rows are joined into one array. Cases that are arrays themselves, such as scans, are
read one item at a time.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from math import prod
from typing import Any

import numpy as np

from fedcredal.errors import InputError, RowError

NOT_PIXELS = (
    "a case has only one value. Each case, such as a scan, is an array of its own: privacy "
    "protects cases, and pixels are not patients. For tags, list the study's `classes`"
)


def plain(values: Any) -> Any:
    """A tensor, or a sparse or masked array, as an ordinary array. All else stays as it is."""
    if hasattr(type(values), "detach"):
        tensor = values.detach().cpu().to_dense()
        halved = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if halved else tensor).numpy()
    if np.ma.is_masked(values) and values.dtype.kind in "biuf":
        return values.astype(float).filled(np.nan)
    return values.toarray() if hasattr(type(values), "toarray") else values


def items_of(values: Any) -> Iterator[Any]:
    """The items of an iterable or a torch Dataset. None is read before its turn."""
    if not isinstance(values, Iterable) and hasattr(values, "__len__"):
        # A Dataset need not raise IndexError at its end.
        values = map(values.__getitem__, range(len(values)))
    for item in values:
        # A TensorDataset wraps even a single tensor in a tuple.
        wrapped = isinstance(item, list | tuple) and len(item) == 1 and _is_tensor(item[0])
        yield item[0] if wrapped else item


def comes_in_batches(values: Any) -> bool:
    """Whether the values are a loader that states that its items are batches."""
    return any(getattr(values, key, None) is not None for key in ("batch_size", "batch_sampler"))


def unpaired(outputs: Any, labels: Any) -> tuple[Any, Any]:
    """The outputs and the labels, which may have come together as pairs (outputs, labels)."""
    if labels is not None or not (_is_stream(outputs) or isinstance(outputs, list)):
        return outputs, labels
    items = list(items_of(outputs)) if _is_stream(outputs) else outputs
    if not (items and all(map(_is_pair, items))):
        return (_joined(items, stated=True) if comes_in_batches(outputs) else items), None
    first, second = map(list, zip(*items, strict=True))
    if comes_in_batches(outputs):
        return _joined(first, stated=True), _joined(second, stated=True)
    return first, second


def listed_once(values: Any) -> Any:
    """The values as a column that can be read again, and whose rows can be picked."""
    return list(items_of(values)) if _is_stream(values) and not comes_in_batches(values) else values


def check_not_shuffled(*parts: Any) -> None:
    """Rows are paired by position, so refuse a loader that shuffles beside any other column."""
    samplers = (type(getattr(part, "sampler", None)).__name__ for part in parts)
    if sum(part is not None for part in parts) > 1 and any("Random" in name for name in samplers):
        raise InputError(
            "a loader shuffles its rows, so they would not match the other columns. Set "
            "shuffle=False, or have it yield pairs of outputs and labels"
        )


def untracked(values: Any) -> Any:
    """A tensor as an array, and batches as one array. A generator or a loader is read to its end.

    Flat arrays of one length are rows, unless their loader says that they are batches.
    """
    batched = comes_in_batches(values)
    if _is_stream(values):
        values = list(items_of(values))
    if isinstance(values, list) and values and _is_pair(values[0]):
        raise InputError("the items are pairs, such as (outputs, labels). Give each part by itself")
    if not _is_list_of_arrays(values):
        return plain(values)
    if batched or values[0].ndim > 1 or len({value.shape for value in values}) > 1:
        return _joined(values, stated=batched)
    return values if type(values[0]) is np.ndarray else np.array([plain(v) for v in values])


def unbatched(values: Any, rows: int) -> Any:
    """Join a list of flat batches, if that is what gives so many `rows`."""
    if _is_list_of_arrays(values):
        lengths = [value.shape[0] for value in values if value.ndim]
        if len(values) != rows == sum(lengths):
            return _joined(values)
    return values


def check_not_ragged(values: Any, width: int) -> None:
    """Refuse the lists that would be joined as batches are, though they hold something else."""
    if not _is_list_of_arrays(values):
        return
    shapes = [tuple(value.shape) for value in values]
    if len(values) == width > 2 and all(shape[1:] == (2,) for shape in shapes):
        raise InputError(
            "the outputs are a list with two columns for each class, as MultiOutputClassifier "
            "gives. Use model_outputs, or numpy.column_stack([both[:, 1] for both in outputs])"
        )
    if width > 1 and max(shapes) == (width,) != min(shapes):
        row = next(k for k, shape in enumerate(shapes) if shape != (width,))
        raise RowError(row, f"it has fewer than the {width} outputs of the other rows")


def _is_tensor(value: Any) -> bool:
    return type(value) is np.ndarray or any(hasattr(type(value), m) for m in ("detach", "toarray"))


def _is_pair(item: Any) -> bool:
    two = isinstance(item, list | tuple) and len(item) == 2
    return two and _is_tensor(item[0]) and item[0].ndim > 0


def _is_stream(values: Any) -> bool:
    """Whether the values are a generator, a loader or a dataset, rather than all at hand."""
    if isinstance(values, Sequence | Mapping | Set):
        return False
    whole = any(hasattr(values, name) for name in ("shape", "columns", "__array__"))
    return not whole and (isinstance(values, Iterable) or hasattr(values, "__getitem__"))


def _is_list_of_arrays(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and all(map(_is_tensor, values))


def _joined(batches: Sequence[Any], *, stated: bool = False) -> Any:
    """The batches as one array. Unless `stated` to be batches, all but the last are as long."""
    parts = [np.atleast_1d(plain(batch)) for batch in batches] or [np.empty(0)]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise InputError(f"the batches cannot be joined: their rows have shapes {sorted(shapes)}")
    if not stated and len({len(part) for part in parts[:-1]}) > 1:
        raise InputError(
            f"the {len(parts):,} items differ in length, so they may be sentences or visits, and "
            "not batches. Join them with numpy.concatenate(items). To protect each item as a "
            'whole, set unit = "person" in the study, and give '
            "person=numpy.repeat(range(len(items)), [len(item) for item in items])"
        )
    # A common type could round the long whole numbers of one batch for the sake of another.
    mixed = len({part.dtype.kind for part in parts}) > 1
    return np.concatenate(parts, dtype=object if mixed else None)


def is_array(values: Any) -> bool:
    return hasattr(values, "shape")


def is_floating(values: Any) -> bool:
    """Whether they are a plain array or a tensor, of floating-point numbers."""
    if hasattr(type(values), "is_floating_point"):
        return bool(values.is_floating_point())
    return type(values) is np.ndarray and values.dtype.kind == "f"


def check_has_cases(shape: tuple[int, ...], what: str) -> None:
    """Refuse an array in which each case would be a single value."""
    if np.prod(shape[1:]) < 2:
        raise InputError(f"the {what} have shape {tuple(shape)}, so {NOT_PIXELS}")


def each_item(values: Any, what: str) -> Iterator[Any]:
    """An array's or an iterable's items, each of which is a case or a batch of cases."""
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
        case = tuple(length for length in shape if length != 1)
        if len(case) > 2:
            raise InputError(
                f"an item has shape {shape}, which may be one volume, a batch of images, or an "
                "image with channels. Set the study's `axes` to the number of axes in one case: "
                "2 for images, or 3 for volumes. Of several channels, give only one class's"
            )
        before: tuple[int, ...] = ()
    else:
        while len(shape) > axes and shape[-1] == 1:
            shape = shape[:-1]
        before, case = shape[:-axes], shape[-axes:]
        if len(case) < axes or prod(before[1:]) != 1:
            raise not_cases(shape, axes)
    if prod(case) < 2:
        raise RowError(row, NOT_PIXELS)
    return prod(before), *case


def check_has_one_reading(shape: tuple[int, ...], axes: int | None) -> None:
    """Refuse an item that could be one case with a channel last, or a batch of cases with one."""
    if axes and len(shape) == axes + 1 and shape[-1] == 1 != shape[0]:
        raise InputError(
            f"with axes = {axes}, an item of shape {tuple(shape)} may be one case or a batch of "
            f"{shape[0]}. Drop its last axis, as in item[..., 0], and do not count that in `axes`"
        )


def not_cases(shape: tuple[int, ...], axes: int | None) -> InputError:
    """The error for a shape that does not fit the study's `axes`."""
    return InputError(
        f"the study has axes = {axes}, but the shape {tuple(shape)} is not that of such cases. "
        "Before a case's axes there may be one for the batch, and channels of size 1. Of several "
        "channels, give only one class's, as in outputs[:, 1]"
    )


def array_of(values: Any, what: str, *, floating: bool = True) -> Any:
    """The values as an array of real numbers, in their own precision and seldom copied."""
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
