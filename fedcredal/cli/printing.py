"""What commands show. Users' text is never markup, and never controls the terminal."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

# Exit codes. 0 is success, and 2 a command line that cannot be parsed.

BAD_INPUT = 1
TOO_FEW_ROWS = 3
LEDGER_REFUSED = 4
LOW_COVERAGE = 5
UNCLEAR = 6


if TYPE_CHECKING:
    from fedcredal.study.wording import Table


def harmless(text: str) -> str:
    """The text with its control characters spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(harmless(text), flush=True)


def note(text: str) -> None:
    """Print a remark for the operator, which is not part of the result."""
    print(harmless(f"Note: {text}"), file=sys.stderr)


def warn(text: object) -> None:
    print(harmless(f"Warning: {' '.join(str(text).split())}"), file=sys.stderr)


def say_json(content: Any) -> None:
    """Strict JSON, in which an unbounded number is null."""
    strict = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2), flush=True)


def say_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """Print rows in columns. `align` has "<" or ">" for each column."""
    cells = [[harmless(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{c:{side}{w}}" for c, side, w in zip(row, align, widths, strict=True))
        say("  ".join(padded).rstrip())


def say_passages(passages: Sequence["Table | str"]) -> None:
    """Print paragraphs and tables, with an empty line after each."""
    for passage in passages:
        if isinstance(passage, str):
            say(passage)
        else:
            rows = [[r.name, *map(str, r.cells), r.mark.upper(), r.note] for r in passage.rows]
            say_table(
                [[*passage.header, "", ""], *rows], "<".ljust(len(passage.header), ">") + "<<"
            )
        say()


@contextmanager
def progress(title: str, *, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """A bar for the share of the work that is done, if standard error is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0)
        yield lambda done: bar.update(task, completed=done)
