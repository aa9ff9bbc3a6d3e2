"""Simulations: a study beside the baselines, alone or over a grid of settings.

The demo is one such sweep. Eleven airlines share a model of arrival delay, and one rule covers all.
"""

import sys
from pathlib import Path
from typing import Any

import polars as pl

from fedcredal.data.files import PathLike
from fedcredal.data.names import Columns
from fedcredal.data.values import explained
from fedcredal.errors import InputError
from fedcredal.experiments import flights, folder
from fedcredal.experiments.calibrators import roster_keys
from fedcredal.experiments.draws import Draw
from fedcredal.experiments.options import Options
from fedcredal.experiments.population import Kind, Population, Split
from fedcredal.experiments.runner import run_cells
from fedcredal.experiments.runtimes import check_deployable
from fedcredal.server.predictor import Predictor
from fedcredal.site.surveying import check_surveyable
from fedcredal.study.study import Study
from fedcredal.study.tasks.own_scores import Scorer

MOST_SETTINGS = 10_000
_DEMO_ROWS = 2_000
_DEMO_BUDGETS = (1.0, 4.0)
_DEMO_FILES = ("study.toml", "flights.csv")


def sweep(
    study: Study,
    table: Any,
    *,
    split: Split | Kind | None = None,
    columns: Columns | None = None,
    scorer: Scorer | None = None,
    out: PathLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Run a study and the baselines many times, over a grid of settings. Nothing is private.

    Parameters
    ----------
    study : Study
    table : path, frame or dict of columns
        Rows that you may see whole, with `label`, the model's outputs, and `site` unless there is a
        `split`.
    epsilon, delta, alpha, guarantee : value or list, optional
        By default the study's own, and every guarantee.
    sites, rows : int or list, optional
        How many sites, and how many calibration rows each has. By default those of the table and
        the study, or else 75% of each site's rows.
    split : Split or str, optional
    columns : fedcredal.data.names.Columns, optional
        Other names for the table's columns.
    scorer : callable, optional
        The function behind a custom score.
    survey : bool, default False
        First learn the intervals' shape, at each epsilon. The baselines get it too, and calibrate
        on the same remaining rows.
    baselines : bool or list of str, default True
    repeats : int, default 200
    seed : int, default 0
    jobs : int, optional
        Worker processes. By default one for each core.
    out : path, optional
        A folder for the results, figures and report. Cells are kept there as they finish, and a
        later call reuses them.
    runtime : "embedded", "flower" or "deployment"
        What runs the one draw that is saved in `out`.
    progress : bool, optional
        By default a bar is shown on a terminal.

    Returns
    -------
    polars.DataFrame
        One row for each method, setting, repeat, site and stratum, with its `coverage` and `size`.
        `fedcredal.experiments.summaries` has the means.

    Examples
    --------
    >>> from fedcredal.experiments import flights
    >>> study = Study(score="absolute", epsilon=1)
    >>> results = sweep(study, flights.table(), epsilon=[0.1, 1], sites=2, repeats=2)
    >>> results.filter(method="superset", epsilon=0.1)["note"][0].startswith("refused: needs")
    True
    """
    with explained("invalid simulation"):
        asked = Options(**options)
    if asked.runtime != "embedded" and out is None:
        raise InputError("a runtime runs the one draw that is saved, so it needs `out`")
    if asked.runtime == "deployment":
        check_deployable(study)
    if asked.settings > MOST_SETTINGS:
        raise InputError(f"the sweep has more than the limit of {MOST_SETTINGS:,} settings")
    if asked.survey:
        check_surveyable(study)
    population = Population.of(study, table, split, columns, scorer)
    cells = asked.cells(study)
    consortia = {
        shape: population.sites(*shape, asked.seed) for shape in {(c.sites, c.rows) for c in cells}
    }
    sites = {cell: consortia[cell.sites, cell.rows] for cell in cells}
    kept = None if out is None else folder.claim(Path(out))
    shown = sys.stderr.isatty() if progress is None else progress
    scored = population.scored
    results = run_cells(scored, sites, asked.repeats, asked.seed, asked.jobs, kept, shown)
    if out is not None:
        from fedcredal.experiments.page import publish

        if shown and asked.runtime != "embedded":
            print("Running one draw through Flower. This can take a minute.", file=sys.stderr)
        with folder.writing(Path(out)):
            publish(Path(out), results, scored, sites, asked)
    return results


def simulate(
    study: Study, table: Any, *, sites: int | None = None, rows: int | None = None, **options: Any
) -> pl.DataFrame:
    """Try a study on a table that you may see whole, beside the baselines. Nothing is private.

    Parameters
    ----------
    study : Study
    table : path, frame or dict of columns
        With `site`, `label` and the model's outputs.
    sites, rows : int, optional
        How many sites, and how many calibration rows each has.
    **options
        Those of `sweep`, but for `epsilon`, `delta` and `alpha`, which are the study's.

    Returns
    -------
    polars.DataFrame
        One row for each method, repeat and site, with its `coverage` and `size`.

    Examples
    --------
    >>> from fedcredal.experiments import flights
    >>> results = simulate(Study(score="absolute", epsilon=1), flights.table(), repeats=2)
    >>> len(results.filter(method="superset"))
    22
    """
    if swept := options.keys() & {"epsilon", "delta", "alpha"}:
        raise InputError(f"simulate takes `{min(swept)}` from the study. To vary it, use sweep")
    return sweep(study, table, sites=sites, rows=rows, **options)


def one_draw(
    study: Study,
    table: Any,
    *,
    sites: int | None = None,
    rows: int | None = None,
    seed: int = 0,
    split: Split | Kind | None = None,
    survey: bool = False,
) -> Draw:
    """The first repeat of `simulate`, with its releases, for the plots of contours and hulls."""
    population = Population.of(study, table, split)
    consortium = population.sites(sites, rows, seed)
    study = study.replace(**roster_keys(study, consortium))
    return Draw.of(study, population.scored, consortium, seed, survey=study if survey else None)


def study_for(task: flights.Task) -> Study:
    """The demo's study."""
    sites = dict.fromkeys(flights.sites(task), _DEMO_ROWS)
    if task == "delay":
        keys: dict[str, Any] = {"sites": sites, "prediction_range": (-20, 60)}
        return Study(name="Flight delays in minutes", score="absolute", epsilon=1, **keys)
    return Study(
        name="Flight delay bands", score="lac", classes=flights.BANDS, epsilon=1, sites=sites
    )


def run(task: flights.Task, out: Path, **options: Any) -> pl.DataFrame:
    """Run the demo. The table and one draw's study are saved, to try other commands on."""
    study, table = study_for(task), flights.table(task)
    folder.claim(out, [*folder.RESULTS, *_DEMO_FILES])
    options |= {"guarantee": ["superset", "coverage"], "baselines": ["local", "centralized", "fcp"]}
    results = sweep(study, table, epsilon=_DEMO_BUDGETS, survey=task == "delay", out=out, **options)
    with folder.writing(out, _DEMO_FILES):
        Predictor.load(out / "predictor.json").study.save(out / "study.toml")
        folder.write_csv(out / "flights.csv", table)
    return results
