"""Each kind of study through Python and through the commands, on a small and a large table."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from printing import table

import fedcredal as fc

TAGS, DAYS = [f"tag{k}" for k in range(12)], ["mon", "tue", "wed"]
ALERT = {"score": "lac", "classes": [0, 1], "per_class": {1: 0.1}, "class_shares": {1: 0.3}}
GROUPS = {"groups": ["f", "m"], "group_shares": {"f": 0.5}, "confidence": 0.9}


def kinds(rows, keepers):
    """(name, study keys, outputs, labels, other columns)."""
    random = np.random.default_rng(rows)
    risk, chances = random.beta(2, 4.5, rows), random.beta(1, 4, (rows, len(TAGS)))
    ill, times = {"label": 1 * (random.random(rows) < risk)}, random.uniform(2, 20, rows)
    true = {"label": times * random.lognormal(0, 0.3, rows)}
    yield "Intervals", {"score": "absolute"}, {"prediction": times}, true, {}
    sexes = {"group": random.choice(["f", "m"], rows)}
    yield "Alert, groups, confidence", ALERT | GROUPS, {"1": risk}, ill, sexes
    pooled = {"guarantee": "pooled", "keepers": keepers}
    yield "Alert, keepers", ALERT | pooled, {"1": risk}, ill, {}
    triage = {"score": "precision", "per_class": {0: 0.2, 1: 0.55}}
    yield "Triage", ALERT | triage, {"1": risk}, ill, {}
    sure = random.dirichlet([0.1] * len(TAGS), rows)
    drawn = np.array(TAGS)[(sure.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)]
    keys = {"score": "precision", "classes": TAGS, "alpha": 0.2}
    yield "Abstention", keys, dict(zip(TAGS, sure.T, strict=True)), {"label": drawn}, {}
    logits = dict(zip(TAGS, np.log(sure + 1e-12).T, strict=True))
    keys = {"score": "lac", "classes": TAGS, "outputs": "logits"}
    yield "Logits", keys, logits, {"label": drawn}, {}
    tags = {f"label_{t}": 1 * (random.random(rows) < chances[:, k]) for k, t in enumerate(TAGS)}
    outputs = dict(zip(TAGS, chances.T, strict=True))
    yield "Tags", {"score": "recall", "classes": TAGS}, outputs, tags, {}
    outputs = {f"prediction_{day}": times + k for k, day in enumerate(DAYS)}
    labels = {f"label_{day}": times + random.normal(size=rows) for day in DAYS}
    yield "Targets", {"score": "absolute", "targets": dict.fromkeys(DAYS, 1)}, outputs, labels, {}
    censored = {"censored": true["label"] > 25}
    yield "Times", {"score": "absolute", "horizon": 25}, {"prediction": times}, true, censored
    yield "Ratio", {"score": "ratio"}, {"prediction": times}, true, {}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments):
    line = [sys.executable, "-m", "fedcredal", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def measured(folder, keepers, name, keys, outputs, labels, others):
    study = fc.Study(**{"epsilon": 1, "guarantee": "coverage"} | keys)
    frame, truth = pl.DataFrame(outputs | others), pl.DataFrame(labels)
    made = []
    times = [seconds(lambda: made.append(fc.release(study, frame, truth, site="a")))]
    made += [keeper.tally(made) for keeper in keepers] if study.keepers else []
    predictor = fc.aggregate(study, made)
    times.append(seconds(lambda: getattr(predictor, study.task.predicts)(frame)))
    times.append(seconds(lambda: fc.audit(predictor, frame, truth)))
    study.save(folder / "study.toml")
    predictor.save(rule := folder / "predictor.json")
    frame.hstack(truth).write_csv(file := folder / "rows.csv")
    spending = "--site", "a", "--ledger", folder / "ledger", "-o", folder / "release.json"
    times.append(command("release", folder / "study.toml", file, *spending))
    times.append(command("predict", rule, file, "-o", folder / "predictions.csv"))
    times.append(seconds(lambda: pl.read_csv(file)))
    return name, f"{len(frame):,}", *(f"{each:.3f}" for each in times)


def report():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        keepers = [fc.Keeper.create(Path(folder, name)) for name in "ab"]
        keys = {name: keeper.public_key for name, keeper in zip("ab", keepers, strict=True)}
        for rows in (7_000, 1_500_000):
            for kind in kinds(rows, keys):
                with tempfile.TemporaryDirectory() as own:
                    results.append(measured(Path(own), keepers, *kind))
    header = ["Study", "Rows", "fc.release", "Predicting", "fc.audit", "`release`", "`predict`"]
    table("Seconds", [*header, "polars reads the file"], results)
