"""One table gives the same rows, or the same refusal, in whichever form it comes."""

import contextlib
import io
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")

ROWS = 120
KEYS = {
    "interval": {"score": "absolute"},
    "times": {"score": "absolute", "horizon": 9},
    "sets": {"score": "lac", "classes": ["no", "yes"]},
}
FAULTS = {
    "no output": ("output", None),
    "no label": ("label", None),
    "no site": ("site", None),
    "a site that is nearly ours": ("site", "A"),
    "a group that is nearly listed": ("group", "F"),
    "an unlisted group": ("group", "other"),
    "no person": ("person", None),
}


@st.composite
def tables(draw):
    task, by_person = draw(st.sampled_from(list(KEYS))), draw(st.booleans())
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    values, errors = generator.integers(1, 64, (2, ROWS)) / 64
    columns = {"site": ["a", "a", "b"] * (ROWS // 3), "group": ["f", "m"] * (ROWS // 2)}
    if task == "sets":
        columns |= {"yes": values, "label": np.where(errors < values, "yes", "no")}
    else:
        columns |= {"prediction": 8 * values, "label": 8 * values + errors}
    if task == "times":
        role = draw(st.sampled_from(["censored", "event"]))
        early = np.arange(ROWS) % 40 == 0
        columns[role] = np.where(early == (role == "censored"), *draw(st.sampled_from(SPELLINGS)))
    if by_person:
        columns["person"] = [f"p{k // 2}" for k in range(ROWS)]
    columns = {name: np.asarray(cells).tolist() for name, cells in columns.items()}
    if fault := draw(st.sampled_from([None, None, *FAULTS])):
        name, value = FAULTS[fault]
        name = name if name != "output" else "yes" if task == "sets" else "prediction"
        if name in columns:
            columns[name][draw(st.integers(0, ROWS - 1))] = value
    unit = "person" if by_person else "row"
    keys = {"private": False, "alpha": 0.2, "groups": ["f", "m"], "sites": ["a", "b"], "unit": unit}
    return fc.Study(**KEYS[task], **keys), columns


SPELLINGS = [(1, 0), ("yes", "no"), (True, False)]


def outcome(call):
    """What it returns, or that it refused."""
    try:
        return call()
    except fc.InputError:
        return "refused"


def command(*arguments):
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
            main([str(argument) for argument in arguments])
    except SystemExit as end:
        if end.code == 1:
            raise fc.InputError from None
    return printed.getvalue()


def predictor_for(study):
    outputs = {"yes" if study.classes else "prediction": np.linspace(0.1, 0.9, 200)}
    labels = (
        np.where(np.arange(200) > 90, "yes", "no") if study.classes else np.linspace(0.3, 2, 200)
    )
    more = {"group": ["f", "m"] * 100, "person": range(200) if study.unit == "person" else None}
    return fc.aggregate(study, [fc.release(study, outputs, labels, site=s, **more) for s in "ab"])


def simulated(study, table):
    results = fc.simulate(study, table, repeats=2, baselines=["local"], jobs=1, seed=0)
    return results["coverage"].to_list()


def counts(figures):
    return sorted((str(f["by"]), str(f["group"]), f["rows"], f["coverage"]) for f in figures)


def of_file(study, predictor, path):
    folder = path.parent
    keys = ["--site", "a", "--ledger", f"{path}.ledger", "--allow-non-private"]

    def release():
        command("release", folder / "s.toml", path, *keys, "-o", f"{path}.json")
        return fc.load(f"{path}.json").rows

    def predict():
        command("predict", folder / "p.json", path, "-o", f"{path}.out.csv")
        written = pl.read_csv(f"{path}.out.csv", infer_schema_length=None)
        return written["set_size" if study.classes else "interval_upper"].to_list()

    def audit():
        return counts(json.loads(command("audit", folder / "p.json", path, "--json"))["groups"])

    return [*map(outcome, (release, predict, audit, lambda: simulated(study, path)))]


def of_frame(study, predictor, frame):
    def predict():
        if study.classes:
            return predictor.predict_set(frame).sum(axis=1).tolist()
        return predictor.predict_interval(frame)[:, 1].tolist()

    calls = (
        lambda: fc.release(study, frame, site="a").rows,
        predict,
        lambda: counts(map(vars, fc.audit(predictor, frame).groups)),
        lambda: simulated(study, frame),
    )
    return [*map(outcome, calls)]


@pytest.mark.slow
@settings(max_examples=25)
@given(tables())
def test_files_frames_and_arrays_agree_in_release_predict_audit_and_simulate(case):
    study, columns = case
    predictor, table = predictor_for(study), pl.DataFrame(columns)
    arrays = {name: np.array(cells, dtype=object) for name, cells in columns.items()}
    frames = [table, pd.DataFrame(columns), arrays]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        study.save(folder / "s.toml")
        predictor.save(folder / "p.json")
        table.write_csv(folder / "t.csv")
        table.write_parquet(folder / "t.parquet")
        table.write_excel(folder / "t.xlsx")
        files = [folder / f"t.{suffix}" for suffix in ("csv", "parquet", "xlsx")]
        first, *others = [of_file(study, predictor, path) for path in files]
        others += [of_frame(study, predictor, frame) for frame in frames]
        assert others == [first] * 5
        assert "refused" not in first or any(
            None in own or {"A", "F"} & {*own} for own in columns.values()
        )
        if first[0] != "refused" and study.unit == "row":  # A person's row is picked at random.
            ours = {name: cells[arrays["site"] == "a"] for name, cells in arrays.items()}
            outputs = ours["yes" if study.classes else "prediction"].astype(float)
            beside = {role: ours[role] for role in ("group", "censored", "event") if role in ours}
            made = [fc.release(study, outputs, ours["label"], site="a", **beside)]
            made += [fc.release(study, frame, site="a") for frame in frames]
            assert made[1:] + [fc.load(f"{path}.json") for path in files] == made[:1] * 6


TIMES = {"prediction": np.linspace(1, 5, 100), "label": np.linspace(2, 7, 100)}
EXACT = fc.Study(score="absolute", private=False)


@pytest.mark.parametrize("header", ["event", "CNSR", "is_censored", "status", "os_event"])
@pytest.mark.parametrize("horizon", [None, 9])
def test_a_column_that_suggests_censoring_is_never_passed_over(header, horizon):
    frame, study = TIMES | {header: np.arange(100) % 50 > 0}, EXACT.replace(horizon=horizon)
    if not (horizon and header == "event"):
        with pytest.raises(fc.InputError, match=f"event={header}"):
            fc.release(study, frame, site="a")
    assert fc.release(study, frame, site="a", censored="-") == fc.release(study, TIMES, site="a")


def test_a_column_of_many_kinds_of_event_raises_no_question():
    assert fc.release(EXACT, TIMES | {"event": np.arange(100) % 3}, site="a").rows == 100


def test_event_is_the_opposite_of_censored_and_is_not_taken_for_it():
    study, seen = EXACT.replace(horizon=9), np.arange(100) % 50 > 0
    frame = pd.DataFrame(TIMES | {"event": seen})
    made = fc.release(study, frame, site="a")
    assert made == fc.release(study, TIMES, site="a", censored=~seen)
    assert made != fc.release(study, TIMES, site="a")
    for censored in ("event", frame["event"]):
        with pytest.raises(fc.InputError, match="opposite"):
            fc.release(study, frame, site="a", censored=censored)


def test_the_groups_that_are_not_listed_are_shown(caplog):
    study = EXACT.replace(groups=["female", "male"])
    with caplog.at_level(logging.WARNING):
        fc.release(study, TIMES, site="a", group=["female", "male", "F", "M"] * 25)
    assert "'F', 'M'" in caplog.text


@pytest.mark.parametrize("site", ["St\xa0Luke", "\u0645\u06cc\u200c\u0634\u0648\u062f"])
def test_a_name_may_hold_a_no_break_space_or_a_non_joiner(site):
    frame = TIMES | dict.fromkeys(["site", "group"], [site] * 100)
    assert fc.release(EXACT.replace(groups=[site, "other"]), frame, site=site).site == site


def test_tags_in_a_frame_may_be_yes_or_no_as_in_a_file():
    study, outputs = (
        fc.Study(score="recall", classes=["x", "y"], private=False),
        {"x": [0.9, 0.2] * 50},
    )
    outputs |= {"y": [0.1] * 100, "label_y": [0] * 100}
    made = [
        fc.release(study, outputs | {"label_x": cells * 50}, site="a")
        for cells in (["Yes", "no"], [1, 0])
    ]
    assert made[0] == made[1]
