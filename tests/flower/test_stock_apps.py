"""Apps as people have them, on a stock SuperLink and stock SuperNodes."""

from contextlib import ExitStack

import pytest

import fedcredal as fc
from fedcredal.flower.deploy.processes import (
    LOOPBACK,
    SUPERLINK,
    FlowerCommand,
    free_ports,
    running,
)
from fedcredal.flower.deploy.simulation import _accepts
from tests.flower.consortium import PATIENCE, contacts, until, watched

pytestmark = pytest.mark.deployment

SUPERNODE = ("os:execlp", "flower-supernode", "flower-supernode")
SITES = ["adaptive", "client_fn", "fixed", "local"]
PROJECT = b"""
[project]
name = "mods"
version = "1.0.0"

[tool.flwr.app]
publisher = "example"

[tool.flwr.app.components]
serverapp = "mods:server"
clientapp = "mods:client"
"""
APP = f"""
import os
import numpy as np
from flwr.app import ArrayRecord
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp import ServerApp
import fedcredal as fc
from fedcredal.flower import CalibrationMod, calibrate, register

STUDY = fc.Study(score="absolute", epsilon=1, sites={SITES})
site, mod = os.environ.get("SITE", "fixed"), CalibrationMod()
other = dict(
    adaptive=adaptiveclipping_mod,
    client_fn=secaggplus_mod,
    fixed=fixedclipping_mod,
    local=LocalDpMod(1, 1, 1, 1e-5),
)[site]
client_fn = (lambda context: NumPyClient().to_client()) if site == "client_fn" else None
client = ClientApp(client_fn, mods=[mod, other])
register(client, lambda *_: (site, [0] * 1000, range(1000)), studies=[STUDY], mod=mod)
server = ServerApp()

@server.main()
def main(grid, context):
    calibrate(grid, STUDY, arrays=ArrayRecord([np.zeros(2)])).save(os.environ["OUT"])
""".encode()


def test_nodes_with_a_client_fn_or_a_privacy_mod_answer_and_pay(tmp_path):
    """Their config is that of simulated nodes, and they still use their ledgers."""
    port, *node_ports = free_ports(1 + len(SITES))
    out, watch = tmp_path / "predictor.json", watched(tmp_path)
    with ExitStack() as stack:

        def start(name, *command, **env):
            env |= {key: watch[key] for key in ("PYTHONPATH", "CONTACTS")}
            env |= dict.fromkeys(("HOME", "FLWR_HOME"), str(tmp_path / name))
            (tmp_path / name).mkdir()
            options = ("--insecure", f"--host={LOOPBACK}")
            stack.enter_context(running(*command, *options, log=tmp_path / f"{name}.log", env=env))

        start("server", SUPERLINK, f"--port={port}", OUT=str(out))
        until(lambda: _accepts(port), "the SuperLink")
        for k, site in enumerate(SITES):
            start(
                *(site, *SUPERNODE, f"--superlink={LOOPBACK}:{port}"),
                *(f"--port={node_ports[k]}", f"--node-config=partition-id={k} num-partitions=4"),
                SITE=site,
                FEDCREDAL_LEDGER=str(tmp_path / f"{site}.ledger"),
            )
        flwr = FlowerCommand(tmp_path / "server", f"{LOOPBACK}:{port}", None)
        flwr.wait(flwr.start({"pyproject.toml": PROJECT, "mods.py": APP}, {}), out.exists, PATIENCE)
    paid = [fc.Ledger(tmp_path / f"{site}.ledger").entries() for site in SITES]
    assert [entry.release for [entry] in paid] == list(fc.load(out).releases)
    assert {host for host, _ in contacts(tmp_path)} <= {"127.0.0.1", "::1", "localhost"}
