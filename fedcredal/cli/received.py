"""Reading the files that were sent: a predictor, or sites' and keepers' files and folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedcredal.cli.printing import note, progress, warn
from fedcredal.data.files import read_text
from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.loading import DOCUMENTS
from fedcredal.server.predictor import Predictor
from fedcredal.site.batches import apart
from fedcredal.site.tally import DocumentError
from fedcredal.stored.envelope import MOST_BYTES, unwrapped


def predictor_in(path: Path) -> Predictor:
    """The predictor in a file, with a warning if it protects nobody."""
    predictor = Predictor.load(path)
    if predictor.simulated:
        warn("this predictor comes from a simulation: its noise was seeded, and protects nobody")
    return predictor


@contextmanager
def received(
    paths: Sequence[Path], *kinds: str, expected: Iterable[str] = ()
) -> Iterator[list[Any]]:
    """The documents of these kinds, and any tallies. An error about one of them names its file.

    It notes which of the `expected` sites have sent nothing.
    """
    files = [file for path in paths for file in _files_in(path, [*kinds, "tally"])]
    found: list[Any] = []
    with progress("Reading") as advance:
        for file in files:
            kind, content = unwrapped(read_text(file, MOST_BYTES), str(file), *kinds, "tally")
            found.append(DOCUMENTS[kind].from_content(content, str(file)))
            advance(len(found) / len(files))
    sources = {id(item): file for item, file in zip(found, files, strict=True)}
    documents, tallies = apart(found)
    if missing := sorted(set(expected) - {document.site for document in documents}):
        note(f"there is no {kinds[0]} from {listed(missing)} yet.")
    # A folder may also hold the tallies of an earlier round.
    marks = {document.mark.hex() for document in documents if document.sealed}
    others = [t for t in tallies if sources[id(t)] not in paths and marks.isdisjoint(t.marks)]
    if others:
        note(f"passed over tallies of other files: {listed(sources[id(t)].name for t in others)}.")
    try:
        yield documents + [tally for tally in tallies if tally not in others]
    except DocumentError as error:
        raise InputError(f"{sources[id(error.document)]}: {error}") from None


def _files_in(path: Path, kinds: Sequence[str]) -> list[Path]:
    """A file itself, or those in a folder that begin as one of these kinds does."""
    if not path.is_dir():
        return [path]
    heading = re.compile(rf'"format": *"fedcredal-({"|".join(kinds)})"'.encode())
    files = sorted(file for file in path.iterdir() if file.is_file())
    return [file for file in files if file.name[0] != "." and heading.search(_start(file))]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(400)
