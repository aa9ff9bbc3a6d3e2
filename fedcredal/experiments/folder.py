"""The folder that a simulation writes, which never takes the place of someone's own files."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from fedcredal.errors import InputError
from fedcredal.federation.files import replacing, write_text
from fedcredal.federation.loading import load
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.values import digest
from fedcredal.inputs.table_output import write_table

NOTICE = "NOT-PRIVATE.txt"
_NOTICE_TEXT = """\
This folder holds a fedcredal simulation. Nothing in it is private: it is computed from the raw
rows, so share it only with those who may see the table. Another run replaces its files.
"""
_FILES = ("results.csv", "sites.csv", "summary.csv", "report.html", "predictor.json")
_FOLDERS = ("cells", "figures", "releases")


def claim(out: Path, more: Iterable[str] = ()) -> Path:
    """Make `out` a simulation's folder, and return where its finished cells are kept."""
    try:
        taken = [name for name in (*_FILES, *_FOLDERS, *more) if (out / name).exists()]
        if taken and not (out / NOTICE).exists():
            raise InputError(
                f"{out} already holds {taken[0]}, and is not a simulation's folder. Name another"
            )
        out.mkdir(parents=True, exist_ok=True)
        write_text(out / NOTICE, _NOTICE_TEXT)
        for name in _FOLDERS:
            (out / name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return out / "cells"


def write_csv(path: Path, table: pl.DataFrame) -> None:
    with replacing(path) as draft:
        write_table(draft, table.columns, [table])


def write_draw(out: Path, predictor: Predictor) -> None:
    """Save a predictor and its releases, in place of the last run's."""
    try:
        earlier = load(out / "predictor.json")
    except InputError:
        earlier = None
    for site in earlier.sites if isinstance(earlier, Predictor) else ():
        _release_file(out, site).unlink(missing_ok=True)
    for release in predictor.releases:
        release.save(_release_file(out, release.site))
    predictor.save(out / "predictor.json")


def _release_file(out: Path, site: str) -> Path:
    plain = re.sub(r"[^A-Za-z0-9_]+", "-", site).strip("-")[:60]
    # The hash keeps apart names that differ only in what a file name cannot hold, or in case.
    unique = plain == site and site.isupper()
    return out / "releases" / (f"{plain}.json" if unique else f"{plain}-{digest(site)[:6]}.json")
