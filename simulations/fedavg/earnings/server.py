"""The ServerApp: FedAvg, and then one predictor for the final weights."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from earnings.task import FEATURES, REGIONS, STUDY
from fedcredal.flower import calibrate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=int(config["nodes"]))
    result = strategy.start(grid, ArrayRecord([np.zeros(FEATURES)]), int(config["rounds"]))

    predictor = calibrate(grid, STUDY.replace(sites=REGIONS), arrays=result.arrays)

    predictor.save(Path(str(config["out"])).expanduser())
    print(predictor.summary())
