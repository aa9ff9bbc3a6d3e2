"""A sweep's cells: each one's repeats, run on all cores, kept, and laid out as one table."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import track

from fedcredal.data.files import replacing
from fedcredal.errors import InputError
from fedcredal.experiments.calibrators import Calibrated, SweepCell, calibrators
from fedcredal.experiments.consortium import (
    ALERT_MEASURES,
    MEASURES,
    Scored,
    SimulatedSite,
    drawn_rows,
    noise_source,
)
from fedcredal.experiments.methods import CannotRun
from fedcredal.types import Floats, Ints
from fedcredal.version import __version__

# After this many draws of a site, only the best few of a method's settings go on.
_ENOUGH_TO_CHOOSE, _FINALISTS = 2_000, 3
MOST_RESULTS = 50_000_000
# Below this many site steps, starting workers takes longer than the work.
_WORTH_WORKERS = 5_000
_SETTING = {
    "method": pl.String,
    "epsilon": pl.Float64,
    "delta": pl.Float64,
    "alpha": pl.Float64,
    "sites": pl.Int64,
    "rows": pl.Int64,
}
SETTING = list(_SETTING)


def run_cell(
    cell: SweepCell, scored: Scored, sites: list[SimulatedSite], repeats: int, seed: int
) -> tuple[SweepCell, pl.DataFrame]:
    """The cell and its results. Of a method's settings, that with the smallest regions is kept."""
    scored = replace(scored, values=scored.values.copy())
    try:
        choices = calibrators(cell, scored, sites)
    except CannotRun as obstacle:
        return cell, _tidy(cell, scored, sites, None, str(obstacle))
    found = np.full((len(choices), repeats, len(sites), scored.strata, len(MEASURES)), np.nan)
    calibrate, running = list(choices.values()), np.arange(len(choices))
    sign = -1 if scored.study.task.cost_name == "lower bound" else 1
    for repeat in range(repeats):
        scored.redraw(seed, repeat)
        calibration, tests = drawn_rows(sites, seed, repeat)
        for k in running:
            calibrated = calibrate[k](calibration, noise_source(seed, repeat))
            _measure(scored, calibrated, tests, found[k, repeat])
        enough = (repeat + 1) * len(sites) >= _ENOUGH_TO_CHOOSE and len(running) > _FINALISTS
        if enough or repeat + 1 == repeats:
            sizes = sign * found[running, : repeat + 1, ..., 1].mean(axis=(1, 2, 3))
            running = running[np.argsort(sizes, kind="stable")[:_FINALISTS]]
    return cell, _tidy(cell, scored, sites, found[running[0]], list(choices)[running[0]])


def _measure(scored: Scored, calibrated: Calibrated, tests: list[Ints], out: Floats) -> None:
    rules, binds = calibrated
    if len(rules) == 1:
        site = np.repeat(np.arange(len(tests)), list(map(len, tests)))
        scored.measure(rules[0], np.concatenate(tests), site, out)
    else:
        for k, (rule, test) in enumerate(zip(rules, tests, strict=True)):
            scored.measure(rule, test, np.zeros(len(test), dtype=np.int64), out[k : k + 1])
    if binds is not None:
        out[..., 3] = binds


def run_cells(
    scored: Scored,
    cells: Mapping[SweepCell, list[SimulatedSite]],
    repeats: int,
    seed: int,
    jobs: int | None,
    kept: Path | None,
    progress: bool,
) -> pl.DataFrame:
    """Each cell's results, in order. Those already in the folder `kept` are not run again."""
    steps = repeats * sum(map(len, cells.values()))
    if steps * scored.strata > MOST_RESULTS:
        raise InputError(f"the results would pass the limit of {MOST_RESULTS:,} rows")
    files, frames = {}, {}
    if kept:
        data = (scored.study.keys_set(), scored.values, scored.prepared, vars(scored.rows))
        common = joblib.hash((__version__, np.__version__, data, repeats, seed))
        files = {c: kept / f"{joblib.hash((common, repr(c), cells[c]))}.parquet" for c in cells}
    for cell, file in files.items():
        with suppress(FileNotFoundError, pl.exceptions.PolarsError):  # A damaged cell runs again.
            frames[cell] = pl.read_parquet(file.read_bytes())
    waiting = sorted(
        cells.keys() - frames.keys(), key=lambda cell: (cell.method != "pps", str(cell))
    )
    few = repeats * sum(len(cells[cell]) for cell in waiting) < _WORTH_WORKERS
    workers = min(jobs or (1 if few else joblib.cpu_count()), max(len(waiting), 1))
    finished = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(
        joblib.delayed(run_cell)(cell, scored, cells[cell], repeats, seed) for cell in waiting
    )
    for cell, frame in track(
        finished,
        "Simulating",
        total=len(waiting),
        console=Console(stderr=True),
        transient=True,
        disable=not progress,
    ):
        frames[cell] = frame
        if kept:
            with replacing(files[cell]) as draft:
                frame.write_parquet(draft)
    if progress and (reused := len(cells) - len(waiting)):
        print(f"Reused {reused} of {len(cells)} cells from an earlier run.", file=sys.stderr)
    return pl.concat(frames[cell] for cell in cells)


def _tidy(
    cell: SweepCell,
    scored: Scored,
    sites: list[SimulatedSite],
    measures: Floats | None,
    note: str | None,
) -> pl.DataFrame:
    """A table with one row for each repeat, site and stratum.

    `measures` has shape (repeats, sites, strata, len(MEASURES)). It is None if the cell could not
    run, and the rows then have no repeat.
    """
    ran = measures is not None
    if measures is None:
        measures = np.full((1, len(sites), scored.strata, len(MEASURES)), np.nan)
    repeat, site, group = np.indices(measures.shape[:3]).reshape(3, -1)
    columns = dict(zip(MEASURES, measures.reshape(-1, len(MEASURES)).T, strict=True))
    if not scored.study.is_alert:
        columns = {name: columns[name] for name in MEASURES if name not in ALERT_MEASURES}
    levels = np.array(cell.levels(scored.study))
    setting = asdict(cell) | {"sites": len(sites)}
    return (
        pl.DataFrame(
            {
                "repeat": repeat,
                "site": pl.Series([s.name for s in sites]).gather(site),
                "pool": pl.Series([s.pool for s in sites], dtype=pl.String).gather(site),
                "class": pl.Series(scored.study.strata.names, dtype=pl.String).gather(group),
                "target": (1 - levels)[group],
                "site_rows": np.array([s.rows for s in sites])[site],
                "resampled": np.array([s.resampled for s in sites])[site],
                **columns,
            },
            nan_to_null=True,
        )
        .with_columns(pl.when(ran).then("repeat").alias("repeat"), pl.col("binds").cast(pl.Boolean))
        .select(
            *(pl.lit(setting[key], kind).alias(key) for key, kind in _SETTING.items()),
            pl.all(),
            note=pl.lit(note, pl.String),
        )
    )
