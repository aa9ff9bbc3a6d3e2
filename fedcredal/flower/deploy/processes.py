"""Child processes: Flower's `flwr` command, and those that end with the block that started them.

They end on Ctrl-C and SIGTERM too. The SuperLink's process imports this module, so it imports
neither Flower nor numpy.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import psutil
import tomlkit

from fedcredal.errors import InputError
from fedcredal.flower.deploy.requirements import QUIET
from fedcredal.signals import handling

LOOPBACK = "127.0.0.1"
SUPERLINK = f"{__name__}:_superlink"
_GRACE_SECONDS = 5
_START_SECONDS = 600
_CONNECTION = "fedcredal"
_POLL_SECONDS = 0.05
# A run's status is asked for seldom, as each call of `flwr` takes a second of the processor.
_STATUS_SECONDS = 12.0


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


@dataclass(frozen=True)
class FlowerCommand:
    """Flower's own command line, pointed at one SuperLink.

    `home` is an empty, private folder. With no `certificate` the connection has no TLS.
    """

    home: Path
    address: str
    certificate: Path | None

    def __post_init__(self) -> None:
        trust = (
            {"root-certificates": str(self.certificate)} if self.certificate else {"insecure": True}
        )
        connection = {"superlink": {_CONNECTION: {"address": self.address, **trust}}}
        (self.home / "config.toml").write_text(tomlkit.dumps(connection), encoding="utf-8")

    def __call__(self, *arguments: object) -> dict[str, Any]:
        done = subprocess.run(
            ["flwr", *map(str, arguments), _CONNECTION, "--format", "json"],
            env=child_environment({"FLWR_HOME": str(self.home), "NO_COLOR": "1", "TERM": "dumb"}),
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        try:
            result = json.loads(done.stdout)
        except ValueError:
            result = {"error-message": (done.stdout + done.stderr)[-500:]}
        if not result.get("success"):
            raise InputError(f"the SuperLink refused: {' '.join(result['error-message'].split())}")
        return result

    def start(self, app: Mapping[str, bytes], config: Mapping[str, Any], *options: str) -> str:
        """Start the Flower app made of these files, and return the run's number."""
        for name, content in {**app, "../run.toml": tomlkit.dumps(config).encode()}.items():
            (self.home / "app" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / "app" / name).write_bytes(content)
        overrides = ["--run-config", self.home / "run.toml"] if config else []
        return self("run", *overrides, *options, self.home / "app")["run-id"]

    def status(self, run: str) -> dict[str, Any]:
        return self("list", "--run-id", run)["runs"][0]

    def wait(self, run: str, done: Callable[[], bool], timeout: float) -> None:
        """Wait until the app says that it is `done`. If interrupted, stop the run."""
        deadline, checked = time.monotonic() + timeout, time.monotonic()
        try:
            while not done():
                if time.monotonic() > checked + _STATUS_SECONDS:
                    status, checked = self.status(run), time.monotonic()
                    if status["status"].startswith("finished") and not done():
                        reason = status["status-details"].removeprefix(
                            "ServerApp failed with exception: "
                        )
                        raise InputError(
                            reason if "failed" in status["status"] else "the run was stopped"
                        )
                if time.monotonic() > deadline:
                    raise InputError("the run did not finish. See the SuperLink's log")
                time.sleep(_POLL_SECONDS)
        except BaseException:
            with suppress(InputError):
                self("stop", run)
            raise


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
