"""Time and peak memory of `release` and `predict` on large tables, as a user runs them.

python simulations/large_tables.py [--rows 1000000 10000000] [--formats csv parquet]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLASSES = ["flu", "cold", "covid", "none"]


def write_table(path: Path, rows: int) -> None:
    """An identifier, a label and four probabilities a row."""
    import numpy as np
    import polars as pl

    generator = np.random.default_rng(0)
    proba = generator.dirichlet(np.full(len(CLASSES), 0.5), rows)
    labels = (proba.cumsum(axis=1)[:, :-1] < generator.random((rows, 1))).sum(axis=1)
    table = pl.DataFrame(proba.round(6), schema=CLASSES).with_columns(
        id=pl.int_range(rows).cast(pl.String).str.zfill(9), label=pl.Series(CLASSES).gather(labels)
    )
    (table.write_csv if path.suffix == ".csv" else table.write_parquet)(path)


def measured(command: str, folder: Path) -> str:
    """Wall seconds, processor seconds and peak resident megabytes, as cells of a table."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "fedcredal", *command.split()]
    process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`fedcredal {command}` failed")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    seconds = time.perf_counter() - start
    return f"{seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {megabytes:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    options = parser.parse_args()
    print("| command | format | rows | wall s | CPU s | peak MB |\n|---|---|--:|--:|--:|--:|")
    for kind in options.formats:
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as name:
                folder, table = Path(name), f"table.{kind}"
                # A child starts with its parent's peak memory, so the table is made elsewhere.
                maker = multiprocessing.Process(target=write_table, args=(folder / table, rows))
                maker.start()
                maker.join()
                (folder / "study.toml").write_text(f'score="lac"\nclasses={CLASSES}\nepsilon=1')
                release = f"release study.toml {table} --site a --ledger ledger -o a.json"
                print(f"| release | {kind} | {rows:,} | {measured(release, folder)} |", flush=True)
                measured("aggregate study.toml a.json -o predictor.json", folder)
                predict = f"predict predictor.json {table} -o sets.{kind}"
                print(f"| predict | {kind} | {rows:,} | {measured(predict, folder)} |", flush=True)


if __name__ == "__main__":
    main()
