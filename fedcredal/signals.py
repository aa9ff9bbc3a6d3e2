"""Letting a signal unwind the stack, so that drafts and child processes go with the program."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does. One that is ignored, as under nohup, stays so."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    with handling(lambda number, _: sys.exit(128 + number), *heeded):
        yield


@contextmanager
def handling(handler: Callable[[int, Any], Any] | int, *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                before = signal.signal(number, handler)
                stack.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
        yield
