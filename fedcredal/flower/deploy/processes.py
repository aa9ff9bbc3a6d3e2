"""Child processes that end with the block that started them, also on Ctrl-C and SIGTERM."""

import gc
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path

import psutil

from fedcredal.flower.deploy.requirements import QUIET
from fedcredal.signals import handling

LOOPBACK = "127.0.0.1"
SUPERLINK = f"{__name__}:_superlink"
_GRACE_SECONDS = 5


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
    """This one, with no proxy, and with nothing that would call out."""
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
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != process.pid and os.getsid(pid) == process.pid:
                family.append(psutil.Process(pid))
    return family
