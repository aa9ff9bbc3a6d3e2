import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import fedcredal as fc

COMMAND = [sys.executable, "-m", "fedcredal"]
ROWS = 32_000


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedcredal", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "polars", "pydantic", "flwr"}


def test_every_exported_name_exists():
    assert all(getattr(fc, name).__name__ == name for name in fc.__all__ if name[0] != "_")


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(desk):
    desk.study()
    desk.numbers(rows=20_000)
    desk.calibrate()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "p.json", "t.csv"], **pipes) as process:
        assert process.stdout.readline().startswith(b"prediction,label,")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_users_text_is_neither_markup_nor_terminal_codes(desk):
    desk.study()
    desk.numbers(rows=20)
    desk.calibrate()
    desk.numbers(rows=2, ward=["[/bold]", "\x1b[2J"])
    said = desk.run("audit p.json t.csv --by ward").out
    assert "[/bold]" in said
    assert "\x1b" not in said + desk.refused("audit p.json '\x1b[2J.csv'")


# Real noise. Calibration and test rows give coverage a deviation of at most 0.004 here, so falling
# to 0.88 is a 5-sigma event. The audit's verdict must be the one that Python gives.
@pytest.mark.parametrize(
    "keys",
    [
        *({"score": score} for score in ("absolute", "normalized", "cqr")),
        *({"score": score, "classes": list("abc")} for score in ("lac", "aps", "raps")),
        {"classes": list("abc"), "per_class": True, "class_shares": {"a": 0.3, "b": 0.3}},
        {"classes": list("abc"), "score": "saps"},
        {"confidence": 0.9, "label_range": [-50, 50]},
        {"side": "upper"},
        {"classes": list("abc"), "guarantee": "coverage", "unit": "person"},
        {"classes": list("abc"), "guarantee": "pooled"},
        {"classes": list("abc"), "score": "nll", "contour": "evalue", "cap": 20, "mean_loss": 1},
        {"contour": "evalue", "cap": 20, "mean_loss": 1},
        {"score": "prototype", "features": ["x", "y"], "radius": 5},
        {"score": "prototype", "features": ["x", "y"], "radius": 5, "guarantee": "coverage"},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
@pytest.mark.slow
def test_every_kind_of_study_goes_from_plan_to_audit(desk, keys):
    study = desk.study(epsilon=2, sites={"north": ROWS, "south": ROWS}, **keys)
    for seed, site in enumerate(study.sites):
        more = {"person": np.arange(ROWS)} if study.unit == "person" else {}
        (desk.classes if study.classes else desk.numbers)(f"{site}.csv", ROWS, seed, **more)
        table = pl.read_csv(f"{site}.csv")
        if study.features:
            table = table.rename({"prediction": "x", "label": "y"})
        elif not study.classes:
            guess = pl.col("prediction")
            table = table.with_columns(scale=guess.abs() + 1, lower=guess - 1, upper=guess + 1)
        table.write_csv(f"{site}.csv")
    said = [desk.run("plan study.toml --hold-back 0.25").out.splitlines()[-1]]
    for site in study.sites:
        hold = f"--hold-back 0.25 --held-out {site}-new.csv"
        said += [desk.run(f"release study.toml {site}.csv --site {site} -o {site}.json {hold}").out]
    said += [desk.run("aggregate study.toml north.json south.json").out]
    predicted = desk.run("predict predictor.json south-new.csv")
    table = predicted.table
    if study.features:
        covered = table["inside"] == "true"
    elif study.classes:
        covered = table["set"].str.contains(table["label"])
    else:
        table = table.cast(pl.Float64)
        covered = table["label"].is_between(table["interval_lower"], table["interval_upper"])
    assert covered.mean() > 0.88
    assert study.contour == "evalue" or covered.mean() < 0.995

    predictor, new = fc.load("predictor.json"), pl.read_csv("south-new.csv")
    fails = fc.audit(predictor, new, None if study.features else new["label"]).failed
    audit = desk.run("audit predictor.json south-new.csv --json", code=5 if fails else 0)
    assert audit.json["overall"]["coverage"] == pytest.approx(covered.mean())
    assert not audit.json["calibration_rows"]
    for text in (*said, predicted.err, audit.err):
        assert ("single sites are not covered" in text.lower()) == (study.guarantee == "pooled")


def test_a_score_that_needs_python_says_so(desk):
    desk.study(score="custom:mine", epsilon=1)
    desk.numbers()
    assert "in Python" in desk.refused("release study.toml t.csv --site north -o north.json")
