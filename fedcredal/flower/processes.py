"""Child processes that end with the block that started them, also on Ctrl-C and SIGTERM."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 5


@contextmanager
def running(
    function: str, *arguments: object, log: Path | None = None, env: Mapping[str, str] = {}
) -> Iterator[subprocess.Popen[bytes]]:
    """Call `module:function` in a new process, with the arguments as text."""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    # Flower starts its own commands by name.
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with ExitStack() as stack:
        process = subprocess.Popen(
            [sys.executable, "-Pum", "fedcredal.flower.tether", function, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("ab")) if log else None,
            stderr=subprocess.STDOUT if log else None,
            env=environment | dict(env),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with _handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM):
            _stop(process)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack, as Ctrl-C does."""
    with _handling(lambda number, _: sys.exit(128 + number), signal.SIGTERM):
        yield


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-15:])


def _stop(process: subprocess.Popen[bytes]) -> None:
    family = _family(process)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    family += _family(process)
    process.kill()
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    process.communicate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for member in family:
        with suppress(psutil.Error):
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """The process's descendants, with those that lost their parent but are in its session."""
    family = []
    if process.poll() is None:
        with suppress(psutil.Error):
            family += psutil.Process(process.pid).children(recursive=True)
    for pid in psutil.pids() if os.name == "posix" else ():
        with suppress(OSError, psutil.Error):
            if pid != process.pid and os.getsid(pid) == process.pid:
                family.append(psutil.Process(pid))
    return family


@contextmanager
def _handling(handler: Callable[[int, Any], Any] | int, *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                before = signal.signal(number, handler)
                stack.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
        yield
