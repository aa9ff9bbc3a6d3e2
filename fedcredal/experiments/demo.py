"""The demo: eleven airlines, one model of arrival delay, and one rule that covers them all."""

from pathlib import Path
from typing import Any

import polars as pl

from fedcredal.experiments import flights, folder
from fedcredal.experiments.sweeps import sweep
from fedcredal.study.study import Study

ROWS = 2_000
BUDGETS = (0.5, 1.0, 4.0)
_EXAMPLES = ("study.toml", "flights.csv")


def study_for(task: flights.Task) -> Study:
    sites = dict.fromkeys(flights.sites(task), ROWS)
    if task == "delay":
        return Study(name="Flight delays in minutes", score="absolute", epsilon=1, sites=sites)
    return Study(
        name="Flight delay bands", score="lac", classes=flights.BANDS, epsilon=1, sites=sites
    )


def run(task: flights.Task, out: Path, **options: Any) -> pl.DataFrame:
    """Sweep a few budgets. The study and the table are saved too, to try other commands on."""
    study, table = study_for(task), flights.table(task)
    folder.claim(out, [*folder.RESULTS, *_EXAMPLES])
    with folder.writing(out, _EXAMPLES):
        study.save(out / "study.toml")
        folder.write_csv(out / "flights.csv", table)
    guarantees = ["superset", "coverage"]
    return sweep(study, table, epsilon=BUDGETS, guarantee=guarantees, out=out, **options)
