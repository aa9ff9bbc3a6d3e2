"""The demo: eleven airlines, one model of arrival delay, and one rule that covers them all."""

from pathlib import Path
from typing import Any

import polars as pl

from fedcredal.experiments import flights, folder
from fedcredal.experiments.sweeps import sweep
from fedcredal.server.predictor import Predictor
from fedcredal.study.study import Study

ROWS = 2_000
BUDGETS = (1.0, 4.0)
_EXAMPLES = ("study.toml", "flights.csv")


def study_for(task: flights.Task) -> Study:
    sites = dict.fromkeys(flights.sites(task), ROWS)
    if task == "delay":
        keys: dict[str, Any] = {"sites": sites, "prediction_range": (-20, 60)}
        return Study(name="Flight delays in minutes", score="absolute", epsilon=1, **keys)
    return Study(
        name="Flight delay bands", score="lac", classes=flights.BANDS, epsilon=1, sites=sites
    )


def run(task: flights.Task, out: Path, **options: Any) -> pl.DataFrame:
    """Sweep two budgets. The table and one draw's study are saved, to try other commands on."""
    study, table = study_for(task), flights.table(task)
    folder.claim(out, [*folder.RESULTS, *_EXAMPLES])
    options |= {"guarantee": ["superset", "coverage"], "baselines": ["local", "centralized", "fcp"]}
    results = sweep(study, table, epsilon=BUDGETS, survey=task == "delay", out=out, **options)
    with folder.writing(out, _EXAMPLES):
        Predictor.load(out / "predictor.json").study.save(out / "study.toml")
        folder.write_csv(out / "flights.csv", table)
    return results
