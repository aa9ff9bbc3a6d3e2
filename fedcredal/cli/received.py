"""Reading the files that sites and keepers sent. An error names the file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedcredal.cli.printing import progress
from fedcredal.errors import InputError
from fedcredal.files import read_text
from fedcredal.keeping.batches import check_tallies
from fedcredal.keeping.tally import Tally
from fedcredal.loading import DOCUMENTS
from fedcredal.stored.envelope import MOST_BYTES, unwrapped
from fedcredal.study.study import Study


def loaded(paths: Sequence[Path], *kinds: str) -> list[tuple[Path, Any]]:
    """Each path with its document, which is of one of these kinds or is a tally."""
    files = []
    with progress("Reading") as advance:
        for path in paths:
            kind, content = unwrapped(read_text(path, MOST_BYTES), str(path), *kinds, "tally")
            files.append((path, DOCUMENTS[kind].from_content(content, str(path))))
            if advance:
                advance(len(files) / len(paths))
    return files


def received(
    paths: Sequence[Path], kind: str, study: Study, check: Callable[[Any], None]
) -> list[Any]:
    """The sites' documents, each of which passed `check`, and then the tallies of just those."""
    documents = []
    by_keeper: dict[str, dict[Path, Tally]] = {}
    for path, found in loaded(paths, kind):
        if isinstance(found, Tally):
            by_keeper.setdefault(found.keeper, {})[path] = found
        else:
            with _naming(path):
                check(found)
            documents.append(found)
    for own in by_keeper.values():
        with _naming(*own):
            check_tallies(study, documents, list(own.values()))
    return [*documents, *(tally for own in by_keeper.values() for tally in own.values())]


@contextmanager
def _naming(*paths: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{', '.join(map(str, paths))}: {error}") from None
