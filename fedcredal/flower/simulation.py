"""The two apps in Flower's simulation runtime, in a process of their own."""

import os
import pickle
import site
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcredal.errors import InputError
from fedcredal.federation.loading import load_predictor
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.study import Study
from fedcredal.flower.processes import exit_on_sigterm, last_lines, running
from fedcredal.flower.relay import warn_again

if TYPE_CHECKING:
    from fedcredal.flower.client_app import Step

_MOST_WORKERS = 4
_OBJECT_STORE_BYTES = 200_000_000


def simulate(study: Study, sites: Sequence[str], step: "Step") -> Predictor:
    """One virtual node a site, each answering with `step`, which must be picklable."""
    if find_spec("ray") is None:
        raise InputError(
            "Flower's simulation needs Ray, which is not installed. Install fedcredal with its "
            "`simulation` extra (pip install '.[simulation]' in the checkout), or use the "
            "embedded runtime"
        )
    # Ray keeps sockets under this folder, and a socket's path may have only about 100 bytes.
    parent = None if len(tempfile.gettempdir()) < 24 else "/tmp"
    with exit_on_sigterm(), tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((study, list(sites), step)))
        # Without this file in HOME, Ray asks cloud metadata services where it is running.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {"HOME": name, "FLWR_HOME": name, "PYTHONUSERBASE": site.getuserbase()}
        with running(f"{__name__}:_run", folder, log=folder / "log", env=env) as process:
            process.wait()
        if not (folder / "predictor.json").exists():
            raise InputError(f"Flower's simulation failed:\n{last_lines(folder / 'log')}")
        warn_again((folder / "log").read_text(errors="replace").splitlines())
        return load_predictor(folder / "predictor.json")


def _run(name: str) -> None:
    from flwr.app import Context
    from flwr.serverapp import Grid, ServerApp
    from flwr.simulation import run_simulation

    from fedcredal.flower.client_app import client_app
    from fedcredal.flower.collection import Collection, Node
    from fedcredal.flower.server_app import predictor_from

    folder = Path(name)
    study, sites, step = pickle.loads((folder / "job").read_bytes())
    server = ServerApp()

    @server.main()
    def main(grid: Grid, _: Context) -> None:
        def connected() -> dict[str, Node]:
            """Virtual nodes have no keys and are all alike, so any may stand for any site."""
            nodes = sorted(grid.get_node_ids())
            if len(nodes) < len(sites):
                return {}
            return dict(zip(sites, map(Node, nodes), strict=True))

        collection = Collection(grid, study, connected, patience=inf, simulated=True)
        outcomes = collection.outcomes(sites, timeout=600 + 10 * len(sites))
        predictor_from(study, outcomes, (), print).save(folder / "predictor.json")

    ray: dict[str, Any] = {
        "address": "local",
        "_temp_dir": name,
        "num_cpus": min(os.cpu_count() or 1, _MOST_WORKERS, 1 + len(sites) // 100),
        "object_store_memory": _OBJECT_STORE_BYTES,
    }
    config = {"init_args": ray, "client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client_app(lambda _: step), len(sites), backend_config=config)
