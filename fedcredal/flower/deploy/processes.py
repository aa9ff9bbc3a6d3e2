"""Child processes that end with the block that started them, also on Ctrl-C and SIGTERM."""

import gc
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path

import psutil

from fedcredal.errors import InputError
from fedcredal.flower.deploy.requirements import QUIET
from fedcredal.signals import handling

LOOPBACK = "127.0.0.1"
SUPERLINK = f"{__name__}:_superlink"
_GRACE_SECONDS = 5
_START_SECONDS = 600


@contextmanager
def running(
    function: str, *arguments: object, log: Path | None = None, env: Mapping[str, str] = {}
) -> Iterator[subprocess.Popen[bytes]]:
    """Call `module:function` in a new process, with the arguments as text."""
    with ExitStack() as stack:
        process = subprocess.Popen(
            [
                sys.executable,
                "-Pum",
                "fedcredal.flower.deploy.child",
                function,
                *map(str, arguments),
            ],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("ab")) if log else None,
            stderr=subprocess.STDOUT if log else None,
            env=child_environment(env),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            _stop(process)


def child_environment(more: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with no proxy and nothing that would call out."""
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    # Flower starts its own commands by name.
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return environment | QUIET | {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2"} | dict(more)


def _superlink(*options: str) -> None:
    gc.set_threshold(100_000)  # At the default, collecting takes a tenth of its time.
    sys.argv = ["flower-superlink", *options, "--disable-runtime-dependency-installation"]
    entry_points(group="console_scripts")["flower-superlink"].load()()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(ready: Callable[[], object], logs: Mapping[subprocess.Popen[bytes], Path]) -> None:
    """Wait for some processes to be `ready`. If one ends first, quote its log."""
    deadline = time.monotonic() + _START_SECONDS
    while not ready():
        for process, log in logs.items():
            if process.poll() is not None or time.monotonic() > deadline:
                raise InputError(f"a process did not start:\n{last_lines(log)}")
        time.sleep(0.3)


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-15:])


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Stop a process and its descendants.

    They are found by session, which includes those that have lost their parent or start meanwhile.
    """
    sessions = {process.pid}
    for member in _members(sessions):
        sessions |= _sessions_below(member)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (family := _members(sessions)) and time.monotonic() < deadline:
        for member in family:
            with suppress(psutil.Error):
                member.suspend()  # So that it starts no child unseen.
                sessions |= _sessions_below(member)
                member.kill()
        time.sleep(0.01)
    process.communicate()


def _members(sessions: set[int]) -> list[psutil.Process]:
    """The living processes in these sessions."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) in sessions:
                member = psutil.Process(pid)
                if member.status() != psutil.STATUS_ZOMBIE:
                    found.append(member)
    return found


def _sessions_below(process: psutil.Process) -> set[int]:
    found = set()
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(OSError):
                found.add(os.getsid(child.pid))
    return found
