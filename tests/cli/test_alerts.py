"""An alert is spoken of in sensitivity, share flagged, predictive value and risk."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc

ALERT = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "class_shares": {"ill": 0.2}}
GROUPS = {"groups": ["f", "m"], "group_shares": {"f": 0.5, "m": 0.5}}


def patients(path="t.csv", rows=2000, seed=0):
    generator = np.random.default_rng(seed)
    group = generator.choice(["f", "m"], rows)
    risk = generator.beta(1, np.where(group == "f", 3, 7))
    label = np.where(generator.random(rows) < risk, "ill", "well")
    table = pl.DataFrame({"ill": risk, "label": label, "group": group})
    table.write_csv(path)
    return table


def calibrated(desk, **keys):
    study, table = desk.study(**ALERT, **keys), patients()
    group = table["group"] if study.groups else None
    release = fc.release(study, table["ill"], table["label"], group=group, site="a")
    predictor = fc.aggregate(study, [release])
    predictor.save("p.json")
    return predictor


@pytest.mark.parametrize("keys", [{}, GROUPS])
def test_audit_and_predict_give_the_figures_that_the_cutoffs_imply(desk, keys):
    cutoffs = calibrated(desk, **keys).cutoffs()
    new = patients("new.csv", seed=1)
    cutoff = [(cutoffs[group] if keys else cutoffs)["ill"] for group in new["group"]]
    new = new.with_columns(flag=pl.col("ill") >= pl.Series(cutoff), case=pl.col("label") == "ill")
    said = desk.run("audit p.json new.csv").out
    noted = desk.run("predict p.json new.csv -o out.csv").err
    assert "coverage" not in said.lower()
    assert "class = well" not in said
    parts = {"overall": new} | {f"group = {g}": new.filter(group=g) for g in keys.get("groups", ())}
    for name, own in parts.items():
        rates = own.filter("case")["flag"], own["flag"], own.filter("flag")["case"]
        cells = [name, f"{len(own):,}", *(f"{rate.mean():.1%}" for rate in rates)]
        assert re.search(" +".join(cells), said)
        assert f"{own['flag'].sum():,} of {len(own):,}" in noted


def test_an_audit_without_cases_or_flags_gives_no_verdict_and_no_precision(desk):
    calibrated(desk)
    desk.table("new.csv", ill=[1e-6] * 50, label=["well"] * 50)
    assert "cannot be measured" in desk.run("audit p.json new.csv").out
    assert desk.run("audit p.json new.csv --json").json["overall"]["precision"] is None


def test_the_summary_and_the_page_lead_with_sensitivity_and_give_risks(desk):
    predictor = calibrated(desk, **GROUPS)
    page = fc.report(predictor)
    assert predictor.summary().startswith("Sensitivity")
    assert "Threshold t" not in page
    shown = [float(cell) for cell in re.findall(r"<td>90%</td><td>(.*?)</td>", page)]
    assert shown == pytest.approx([own["ill"] for own in predictor.cutoffs().values()], rel=1e-3)


@pytest.mark.parametrize("score", ["lac", "nll"])
def test_init_drafts_a_range_of_risks_around_the_cutoff(desk, score):
    cutoff = patients().filter(label="ill")["ill"].quantile(0.1)
    desk.run(f"init t.csv --score {score} --share ill=0.2 --range-from t.csv")
    study = fc.Study.load("study.toml")
    assert cutoff / 3 < study.cutoff_range[0] < cutoff < study.cutoff_range[1] < 3 * cutoff
    assert "threshold_range =" not in Path("study.toml").read_text()


@pytest.mark.parametrize(
    ("score", "thresholds"), [("lac", (0.5, 0.75)), ("nll", (np.log(2), np.log(4)))]
)
def test_a_pool_reads_a_cutoff_range_as_the_same_range_of_scores(score, thresholds):
    study = fc.Study(**ALERT, score=score, epsilon=1, guarantee="pooled")
    spans = study.replace(cutoff_range=(0.25, 0.5)).scheme.spans
    assert spans == study.replace(threshold_range=thresholds).scheme.spans != study.scheme.spans


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"score": "aps"}, "cut-off"),
        ({"threshold_range": (0.9, 0.99)}, "only one"),
        ({"cutoff_range": (1, 10)}, "cutoff_range"),
        ({"cutoff_range": (0.1, 0.01)}, "below"),
        ({"cutoff_range": (0, 1e-30)}, "too close"),
    ],
)
def test_a_senseless_cutoff_range_is_refused(keys, cause):
    with pytest.raises(fc.InputError, match=cause):
        fc.Study(**ALERT | {"score": "lac", "epsilon": 1, "cutoff_range": (0.01, 0.1)} | keys)


def test_plan_says_which_risks_a_threshold_range_means(desk):
    desk.study(**ALERT, epsilon=1, threshold_range=(0.01, 0.1))
    assert "0.9 to 0.99" in desk.run("plan study.toml").out


@pytest.mark.slow
def test_a_simulation_gives_each_groups_own_figures(desk):
    desk.study(**ALERT, **GROUPS)
    table = patients(rows=20_000).with_columns(site=pl.lit("a"))
    table.write_csv("t.csv")
    said = desk.run("simulate study.toml t.csv --repeats 5 --no-baselines --out trial").out
    for (group,), own in table.group_by("group"):
        flagged = own.filter(pl.col("ill") >= own.filter(label="ill")["ill"].quantile(0.1))
        line = re.search(f"  ill, {group} .*", said)[0]
        expected = [0.9, len(flagged) / len(own), (flagged["label"] == "ill").mean()]
        shown = [float(cell) / 100 for cell in re.findall(r"([\d.]+)%", line)]
        assert shown[:3] == pytest.approx(expected, abs=0.025)
