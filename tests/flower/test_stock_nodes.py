"""A consortium's own app, on a stock SuperLink and stock nodes that have no keys."""

import socket
from contextlib import closing

import pytest

import fedcredal as fc
from fedcredal.flower.deploy.processes import LOOPBACK, FlowerCommand, free_ports
from fedcredal.flower.deploy.requirements import QUIET
from tests.flower.consortium import PATIENCE, Consortium, until

pytestmark = pytest.mark.deployment

_DEFINITION = """
[project]
name = "slow"
version = "1.0.0"
[tool.flwr.app]
publisher = "example"
[tool.flwr.app.components]
serverapp = "slow:server"
clientapp = "slow:client"
"""
_APP = """
import pathlib, time
import numpy as np
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
import fedcredal as fc
from fedcredal.flower import calibrate, register

FOLDER, STUDY = pathlib.Path({folder!r}), fc.Study(score="absolute", epsilon=1, sites=[0, 1])
client = ClientApp()
server = ServerApp()

def rows(message, context):
    site = context.node_config["partition-id"]
    with (FOLDER / "calls").open("a") as calls:
        print(site, file=calls)
    time.sleep({seconds} if site == 0 else 0)
    return site, message.content["arrays"].to_numpy_ndarrays()[0][:1000], range(1000)

def ledger(context):
    return fc.Ledger(FOLDER / f"{{context.node_config['partition-id']}}.ledger")

register(client, rows, studies=[STUDY], ledger=ledger)

@server.main()
def main(grid, context):
    calibrate(grid, STUDY, arrays=ArrayRecord([np.zeros(10**6)])).save(FOLDER / "predictor.json")
"""


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def slow_site_and_restart(folder, seconds, how):
    """Site 0's `rows` takes so many seconds. Meanwhile site 1 has its node `how`, and restarted."""
    processes = Consortium(folder)
    [port], quiet = free_ports(1), QUIET | {"HOME": str(folder), "FLWR_HOME": str(folder / "flwr")}

    def start_node(name, site):
        processes.start(
            *(name, "flower-supernode", "--insecure", "--superlink", f"{LOOPBACK}:{port}"),
            *("--host", LOOPBACK, "--port", *free_ports(1)),
            *("--node-config", f"partition-id={site}"),
            **quiet,
        )

    with closing(processes):
        processes.start(
            *("link", "flower-superlink", "--insecure", "--host", LOOPBACK, "--port", port),
            *("--database", folder / "link.sqlite", "--disable-runtime-dependency-installation"),
            **quiet,
        )
        until(lambda: accepts(port), "the SuperLink")
        start_node("slow", 0)
        start_node("first", 1)
        (folder / "command").mkdir()
        flwr = FlowerCommand(folder / "command", f"{LOOPBACK}:{port}", None)
        source = _APP.format(folder=str(folder), seconds=seconds)
        run = flwr.start({"pyproject.toml": _DEFINITION.encode(), "slow.py": source.encode()}, {})
        until(lambda: "Sent successfully" in processes.log("first"), "site 1's offer")
        getattr(processes, how)("first")
        start_node("second", 1)
        flwr.wait(run, (folder / "predictor.json").exists, PATIENCE + seconds)

    predictor = fc.load(folder / "predictor.json")
    paid = [entry.release for k in "01" for entry in fc.Ledger(folder / f"{k}.ledger").entries()]
    assert paid == list(predictor.releases)
    assert sorted((folder / "calls").read_text().split()) == ["0", "1", "1"]
    assert processes.log("slow").count("Received successfully") == 2
    assert "Spent epsilon = 1" in processes.log("slow")
    assert "Refused" not in processes.log("slow") + processes.log("second")
    stored = b"".join(path.read_bytes() for path in folder.glob("link.sqlite*"))
    assert b"fedcredal-3" in stored  # So a search of its bytes does find a record's name.
    assert b"fedcredal-rows" not in stored
    assert b"SiteRows" not in stored


def test_a_slow_site_is_asked_once_and_a_node_restarts_with_a_new_id(tmp_path):
    slow_site_and_restart(tmp_path, 32, "stop")
