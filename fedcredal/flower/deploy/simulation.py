"""Our two halves in Flower's simulation runtime, behind a SuperLink that lasts for the one run."""

import os
import pickle
import site
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedcredal.errors import InputError
from fedcredal.flower.deploy.processes import (
    LOOPBACK,
    SUPERLINK,
    FlowerCommand,
    free_ports,
    last_lines,
    running,
    wait_until,
)
from fedcredal.flower.deploy.requirements import check_simulation
from fedcredal.server.predictor import Predictor
from fedcredal.signals import exit_on_signals
from fedcredal.study.release import Release
from fedcredal.study.study import Study

_MOST_WORKERS = 4
_APP = """\
[project]
name = "fedcredal-simulation"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedcredal"
fab-include = ["pyproject.toml"]

[tool.flwr.app.components]
serverapp = "fedcredal.flower.deploy.simulated_apps:server"
clientapp = "fedcredal.flower.deploy.simulated_apps:client"

[tool.flwr.app.config]
folder = ""
"""


def simulate(
    study: Study, sizes: Sequence[tuple[str, int]], step: Callable[[Study, str], Release]
) -> Predictor:
    """One virtual node for each site and size, answering with `step`, which must be picklable."""
    check_simulation()
    # Ray keeps sockets under this folder, and a socket's path may have only about 100 bytes.
    parent = None if len(tempfile.gettempdir()) < 24 else "/tmp"
    with exit_on_signals(), tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((study, list(sizes), step)))
        with simulating(folder) as flwr:
            run = flwr.start(
                {"pyproject.toml": _APP.encode()}, {"folder": name}, *federation(len(sizes))
            )
            try:
                flwr.wait(run, (folder / "predictor.json").exists, 600 + 10 * len(sizes))
            except InputError as error:
                raise InputError(
                    f"Flower's simulation failed: {error}\n{last_lines(folder / 'log')}"
                ) from None
        return Predictor.load(folder / "predictor.json")


def federation(nodes: int) -> tuple[str, str]:
    """The option of `flwr run` that simulates so many nodes."""
    workers = min(os.cpu_count() or 1, _MOST_WORKERS, 1 + nodes // 100)
    settings = f"num-supernodes={nodes} init-args-num-cpus={workers} client-resources-num-cpus=1"
    return "--federation-config", settings


@contextmanager
def simulating(folder: Path) -> Iterator[FlowerCommand]:
    """A SuperLink on loopback that simulates its nodes, with `folder` for its home."""
    # Without this file in HOME, Ray asks cloud metadata services where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = dict.fromkeys(("HOME", "FLWR_HOME", "RAY_TMPDIR", "TMPDIR"), str(folder))
    env |= {"PYTHONUSERBASE": site.getuserbase(), "RAY_ADDRESS": "local"}
    [port] = free_ports(1)
    options = ("--insecure", "--simulation", f"--host={LOOPBACK}", f"--port={port}")
    with running(SUPERLINK, *options, log=folder / "log", env=env) as superlink:
        wait_until(lambda: _accepts(port), {superlink: folder / "log"})
        yield FlowerCommand(folder, f"{LOOPBACK}:{port}", None)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
