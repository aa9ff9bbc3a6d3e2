"""The weights that sites have paid for, kept on the server so that a retry is free."""

import json
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flwr.app import Array, ArrayRecord

from fedcredal.data.files import PathLike, replacing
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.flower.protocol import model_name

_UNFINISHED, _FINISHED = "unfinished-weights.zip", "calibrated-weights.zip"


def kept_weights(folder: PathLike, *, finished: bool = False) -> ArrayRecord | None:
    """The weights of a `calibrate` that did not finish, or None if there was no such run.

    Sites pay for one set of weights, and training never gives the same ones twice. So `calibrate`
    keeps them in its `folder` before anyone spends. An app that looks here before it trains can
    simply be run again after a failure, and the sites that had answered pay nothing more.

    Parameters
    ----------
    folder : str or Path
        The one that `calibrate` is given. It need not exist yet.
    finished : bool
        Give the weights of the last run that did finish, as for a recheck or a site that joins.

    Returns
    -------
    flwr.app.ArrayRecord or None

    Examples
    --------
    >>> from fedcredal.flower import calibrate
    >>> def main(grid, context):
    ...     arrays = kept_weights("~/study") or strategy.start(grid, initial).arrays
    ...     calibrate(grid, study, arrays=arrays, folder="~/study").save("predictor.json")
    """
    file = Path(folder).expanduser() / (_FINISHED if finished else _UNFINISHED)
    if not file.exists():
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = ArrayRecord()
            for place, (key, dtype, shape, stype) in enumerate(json.loads(archive.read("index"))):
                arrays[key] = Array(dtype, tuple(shape), stype, archive.read(str(place)))
            return arrays
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"cannot read the weights in {file}: {error}") from None


@contextmanager
def minding_earlier_weights(arrays: ArrayRecord | None, folder: Path | None) -> Iterator[None]:
    """Hold the free rounds, and mention an unfinished run that had other weights."""
    earlier = kept_weights(folder) if folder and arrays is not None else None
    if arrays is None or earlier is None or model_name(earlier) == model_name(arrays):
        yield
        return
    try:
        yield
    except InputError as error:
        _advise(error, "An earlier run, with other weights, did not finish. To finish it,", folder)
        raise
    warnings.warn(
        f"an earlier run did not finish, and its weights in {folder} are replaced. The sites pay "
        "again for these. To avoid that, call `kept_weights` before you train",
        FedcredalWarning,
        stacklevel=5,
    )


@contextmanager
def keeping_weights(arrays: ArrayRecord | None, folder: Path | None) -> Iterator[None]:
    """Keep the weights while sites spend. With no `folder`, a failure saves to a temporary one."""
    if arrays is not None and folder:
        _save(arrays, folder)
    try:
        yield
    except InputError as error:
        if arrays is not None:
            with suppress(InputError, OSError):
                if not folder:
                    _save(arrays, folder := Path(tempfile.mkdtemp(prefix="fedcredal-weights-")))
                _advise(error, "A rerun is free only with the same weights:", folder)
        raise
    if arrays is not None and folder:
        with suppress(OSError):  # The predictor matters more.
            (folder / _UNFINISHED).replace(folder / _FINISHED)


def _save(arrays: ArrayRecord, folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot keep the weights in {folder}: {error.strerror}. Nothing was spent"
        ) from None
    index = [(key, array.dtype, list(array.shape), array.stype) for key, array in arrays.items()]
    with replacing(folder / _UNFINISHED) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("index", json.dumps(index))
        for place, array in enumerate(arrays.values()):
            archive.writestr(str(place), array.data)


def _advise(error: InputError, why: str, folder: Path | None) -> None:
    retry = f"skip training, and pass arrays=fedcredal.flower.kept_weights({str(folder)!r})"
    error.args = (f"{str(error).removesuffix('.')}. {why} {retry}",)
