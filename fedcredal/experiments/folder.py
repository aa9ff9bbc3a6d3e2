"""The folder that a simulation writes, which never takes the place of someone's own files."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path

import polars as pl

from fedcredal.data.files import replacing, write_text
from fedcredal.data.values import digest
from fedcredal.data.writing import write_table
from fedcredal.errors import InputError
from fedcredal.server.predictor import Predictor

NOTICE = "NOT-PRIVATE.txt"
_NOTICE_TEXT = """\
This folder holds a fedcredal simulation. Nothing in it is private: it is computed from the raw
rows, so share it only with those who may see the table. Another run replaces its files.
"""
_RELEASES = "releases/*.json"
RESULTS = (
    "results.csv",
    "sites.csv",
    "summary.csv",
    "report.html",
    "predictor.json",
    "figures/*.svg",
    _RELEASES,
)
_RECORD = "cells/written.json"
_FOLDERS = ("cells", "figures", "releases")


def claim(out: Path, names: Iterable[str] = RESULTS) -> Path:
    """Make `out` a simulation's folder, and return where its finished cells are kept.

    Files that match `names` will be replaced, so each must be just as a simulation left it.
    """
    try:
        written = _written(out)
        for name, content in _contents(out, names).items():
            if written.get(name) != content:
                raise InputError(
                    f"{out} already holds {name}, which no simulation wrote, or which has been "
                    "changed since. Move it, or name another folder"
                )
        for name in _FOLDERS:
            (out / name).mkdir(parents=True, exist_ok=True)
        write_text(out / NOTICE, _NOTICE_TEXT)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return out / "cells"


@contextmanager
def writing(out: Path, names: Iterable[str] = RESULTS) -> Iterator[None]:
    """Claim the files, and record what the block leaves in them, however it ends."""
    claim(out, names)
    try:
        yield
    finally:
        write_text(out / _RECORD, json.dumps(_written(out) | _contents(out, names)))


def _written(out: Path) -> dict[str, str]:
    try:
        return dict(json.loads((out / _RECORD).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _contents(out: Path, names: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each file that matches one of the names."""
    found = {}
    for path in (path for name in names for path in out.glob(name)):
        with path.open("rb") as file:
            found[path.relative_to(out).as_posix()] = file_digest(file, "sha256").hexdigest()
    return found


def write_csv(path: Path, table: pl.DataFrame) -> None:
    with replacing(path) as draft:
        write_table(draft, table.columns, [table])


def write_draw(out: Path, predictor: Predictor) -> None:
    """Save a predictor and its releases, in place of the last run's. Call it while `writing`."""
    for earlier in list(out.glob(_RELEASES)):
        earlier.unlink()
    for release in predictor.releases:
        name = re.sub(r"[^A-Za-z0-9_]+", "-", release.site).strip("-")[:60]
        if name != release.site or not name.isupper():
            # A hash keeps apart names that differ only in case, or in what a file name cannot hold.
            name += f"-{digest(release.site)[:6]}"
        release.save(out / "releases" / f"{name}.json")
    predictor.save(out / "predictor.json")
