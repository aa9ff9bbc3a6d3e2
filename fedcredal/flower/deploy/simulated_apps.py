"""The apps that `simulation` runs. Their noise is seeded, and they use no ledger."""

import pickle
from functools import cache
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedcredal.flower.calibration import calibrate_in
from fedcredal.flower.handlers import answer_with
from fedcredal.flower.protocol import KeeperRequest, Offer, Reply, Request
from fedcredal.flower.rounds import Rounds
from fedcredal.site.policy import Code

server = ServerApp()
client = ClientApp()


@cache
def _job(folder: str) -> Any:
    return pickle.loads(Path(folder, "job").read_bytes())


@server.main()
def _main(grid: Grid, context: Context) -> None:
    folder = str(context.run_config["folder"])
    study, sizes, _ = _job(folder)
    rounds = Rounds(grid, 600 + 10 * len(sizes), simulated=True)
    predictor = calibrate_in(rounds, study, sites=[site for site, _ in sizes])
    predictor.save(Path(folder, "predictor.json"))


def _answer(request: Request | KeeperRequest, _: Message, context: Context) -> Reply:
    if isinstance(request, KeeperRequest):
        return Code.KEEPER_NOT_READY
    _, sizes, step = _job(str(context.run_config["folder"]))
    site, rows = sizes[int(context.node_config["partition-id"])]
    return Offer(site=site, rows=rows) if request.free else step(request.study, site)


answer_with(client, _answer)
