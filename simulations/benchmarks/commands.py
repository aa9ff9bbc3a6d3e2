"""Time and peak memory of the commands as a user runs them, beside polars on the same file."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from printing import table


def write_table(path, rows, classes):
    """An identifier, a label and the classes' probabilities; and a study for them."""
    import numpy as np
    import polars as pl

    generator, names = np.random.default_rng(0), [f"class{k}" for k in range(classes)]
    proba = generator.dirichlet(np.full(classes, 2 / classes), rows)
    labels = (proba.cumsum(axis=1)[:, :-1] < generator.random((rows, 1))).sum(axis=1)
    frame = pl.DataFrame(proba.round(6), schema=names).with_columns(
        id=pl.int_range(rows).cast(pl.String).str.zfill(9), label=pl.Series(names).gather(labels)
    )
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)
    path.with_name("study.toml").write_text(f'score = "lac"\nclasses = {names}\nepsilon = 1')


def measured(folder, *arguments):
    """The least wall seconds of three runs, and the peak resident megabytes."""
    times = []
    for _ in range(3):
        Path(folder, "ledger").unlink(missing_ok=True)
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{arguments} failed")
        times.append(time.perf_counter() - start)
    return min(times), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def row(rows, classes, kind):
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so the table is made elsewhere.
        maker = multiprocessing.get_context("spawn").Process(
            target=write_table, args=(Path(folder, f"t.{kind}"), rows, classes)
        )
        maker.start()
        maker.join()

        def command(line):
            return measured(folder, "-m", "fedcredal", *line.split())

        options = "--site a --column person=- --ledger ledger -o a.json"
        release = command(f"release study.toml t.{kind} {options}")
        command("aggregate study.toml a.json -o p.json")
        predict = command(f"predict p.json t.{kind} -o sets.{kind}")
        read = f"import polars; polars.read_{kind}('t.{kind}')"
        polars = [measured(folder, "-c", code)[0] for code in (read, f"{read}.write_{kind}('o')")]
    times = (release[0], polars[0], predict[0], polars[1])
    return [
        f"{rows:,} × {classes:,}, {kind}",
        *(f"{t:.1f}" for t in times),
        f"{release[1]:,.0f}",
        f"{predict[1]:,.0f}",
    ]


def report():
    shapes = [(1000, 4, "csv"), (10**7, 4, "csv"), (10**7, 4, "parquet")]
    shapes += [(10**6, 20, "csv"), (1000, 20_000, "csv")]
    header = [
        "Rows × classes",
        "`release`, s",
        "polars reads, s",
        "`predict`, s",
        "polars reads and writes, s",
    ]
    table("The commands", [*header, "`release`, MB", "`predict`, MB"], (row(*s) for s in shapes))
