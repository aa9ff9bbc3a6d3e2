"""A study with small sites, through the commands: plan, take its advice, release, audit.

python simulations/small_sites.py TABLE [--repeats 20]

TABLE has `site`, `label` and a probability for each class. The noise is real, so figures vary.
"""

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path

import polars as pl

import fedcredal as fc
from fedcredal.cli.main import main as fedcredal

HOLD_BACK = "--hold-back 0.3"


def run(command: str) -> dict:
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        fedcredal(command.split())
    return json.loads(output.getvalue()) if "--json" in command else {}


def audited(study: fc.Study) -> list[dict]:
    """Each site's audit of the shared predictor, on the rows that it held back."""
    study.save("study.toml")
    for site in study.sites:
        Path(f"{site}.ledger").unlink(missing_ok=True)  # Each repeat is a first release.
        files = f"--ledger {site}.ledger --held-out {site}-audit.csv -o {site}.json --json"
        run(f"release study.toml {site}.csv --site {site} {HOLD_BACK} {files} --allow-non-private")
    run(f"aggregate study.toml {' '.join(f'{site}.json' for site in study.sites)} --json")
    return [
        run(f"audit predictor.json {site}-audit.csv --ledger {site}.ledger --json")["overall"]
        | {"site": site}
        for site in study.sites
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="public data: it is released many times")
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    tables = pl.read_csv(options.table).partition_by("site")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for number, table in enumerate(tables):
            table.drop("site").write_csv(f"site{number}.csv")
        sizes = " ".join(f"--site site{k}={len(table)}" for k, table in enumerate(tables))
        run(f"init site0.csv {sizes}")
        plan = run(f"plan study.toml {HOLD_BACK} --json")
        print(plan["advice"], end="\n\n")
        advised = fc.Study.load("study.toml").replace(**plan["changes"])
        print("| study | worst site's coverage | mean set size |\n|---|--:|--:|")
        for name, study in (
            ("as advised", advised),
            ("not private", advised.replace(private=False)),
        ):
            audits = pl.DataFrame([each for _ in range(options.repeats) for each in audited(study)])
            worst = audits.group_by("site").agg(pl.mean("coverage"))["coverage"].min()
            size = audits["mean_size"].dot(audits["rows"]) / audits["rows"].sum()
            print(f"| {name} | {worst:.1%} | {size:.2f} |", flush=True)


if __name__ == "__main__":
    main()
