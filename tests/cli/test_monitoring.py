"""Watching an alert through the commands. The noise is real, but seeded here."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.cli.deploy_server import _rechecks_in
from fedcredal.cli.main import main
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.noise import OpenDPNoise
from tests.steps import seeded_release

ALERT = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "class_shares": {"ill": 0.1}}


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    noise = SeededNoise(0)
    monkeypatch.setattr(OpenDPNoise, "laplace", lambda _, *keys: noise.laplace(*keys))


def patients(rows, seed, **changes):
    generator = np.random.default_rng(list(str(seed).encode()))
    risk = generator.beta(0.3, 2.7, rows)
    table = pl.DataFrame(
        {"ill": risk, "label": np.where(generator.random(rows) < risk, "ill", "well")}
    )
    return table.with_columns(**changes)


def calibrated(desk, sites, rows=4000, **keys):
    study = desk.study(**ALERT, epsilon=1, sites=dict.fromkeys(sites, rows), **keys)
    releases = []
    for site in sites:
        table = patients(rows, site)
        releases.append(
            fc.release(study, table["ill"], table["label"], site=site, ledger=fc.Ledger())
        )
        releases[-1].save(f"{site}.release")
    tallies = [fc.Keeper(name).tally(releases) for name in study.keepers or ()]
    fc.aggregate(study, releases + tallies).save("p.json")


def command(site="a", cohort="Q1", more="", epsilon=1):
    return f"recheck p.json t.csv --site {site} --cohort {cohort} --epsilon {epsilon} {more}"


def recheck(desk, sites, cohort="Q1", rows=3000, more="", name="r", **changes):
    for site in sites:
        patients(rows, (site, cohort), **changes).write_csv("t.csv")
        result = desk.run(command(site, cohort, f"-o {name}-{site}-{cohort}.json {more}"))
    return result


def sent():
    return " ".join(map(str, sorted(Path().glob("*-*.json"))))


def monitor(desk, code, more=""):
    return desk.run(f"monitor p.json {sent()} {more}", code)


def keepers():
    return {name: fc.Keeper.create(name).public_key for name in ("k1", "k2")}


def test_a_sound_alert_has_its_four_figures_and_exit_code_0(desk):
    calibrated(desk, "a", guarantee="coverage")
    recheck(desk, "a")
    header = monitor(desk, 0).out.splitlines()[0].split()
    assert header[1:5] == ["sensitivity", "flagged", "precision", "specificity"]
    [verdict] = monitor(desk, 0, "--json").json["verdicts"]
    flagged = (patients(3000, ("a", "Q1"))["ill"] >= fc.load("p.json").cutoffs()["ill"]).mean()
    assert verdict["flagged"][0] == pytest.approx(flagged, abs=0.01)


@pytest.mark.slow
def test_a_sensitivity_of_0_for_four_quarters_at_24_sites_is_short(desk):
    """The alert flags as many as ever, so only the labels can show it."""
    sites = [f"s{k}" for k in range(24)]
    calibrated(desk, sites, rows=400, guarantee="pooled")
    wrong = pl.when(pl.col("label") == "ill").then(pl.col("ill") / 1e6).otherwise("ill")
    for quarter in range(4):
        recheck(desk, sites, f"Q{quarter}", rows=18, ill=wrong)
    assert "SHORT" in monitor(desk, 5).out


def test_a_cohort_with_no_positives_is_unclear_and_its_json_is_strict(desk):
    calibrated(desk, "a", guarantee="coverage")
    recheck(desk, "a", label=pl.lit("well"))
    text = monitor(desk, 6).out
    assert re.search("UNCLEAR: .* at a[.]", text)
    assert "nan" not in text
    assert json.loads(monitor(desk, 6, "--json").out, parse_constant=pytest.fail)["unclear"] == [
        "a"
    ]


def test_a_model_that_flags_everyone_is_unclear_and_the_share_flagged_shows_it(desk):
    calibrated(desk, "ab", guarantee="pooled")
    recheck(desk, "ab", ill=0.9 + pl.col("ill") / 10)
    assert "risen" in monitor(desk, 6).out
    assert monitor(desk, 6, "--json").json["verdicts"][0]["flagged"][0] > 0.99


@pytest.mark.slow
def test_a_pool_whose_misses_are_at_a_site_that_rechecks_few_rows_seldom_alarms(desk):
    """Seeded. At a true rate of 1%, more than 3 alarms in 40 have a chance of 0.001."""
    study = desk.study(epsilon=1, guarantee="pooled", threshold_range=(0.3, 1), sites=["a", "b"])
    generator, alarms = np.random.default_rng(0), 0
    for trial in range(40):
        errors = {"a": generator.random(1500) / 100, "b": generator.random(1500)}
        releases = [seeded_release(study, 0 * e, e, s, generator) for s, e in errors.items()]
        fc.aggregate(study, releases).save("p.json")
        for site, new in {"a": generator.random(2000) / 100, "b": generator.random(40)}.items():
            desk.table(prediction=0 * new, label=new)
            desk.run(command(site, more=f"-o r-{site}.json --ledger {trial}.sqlite"))
        with pytest.raises(SystemExit) as stop:
            main(["monitor", "p.json", "r-a.json", "r-b.json"])
        assert stop.value.code in (0, 5, 6)
        alarms += stop.value.code == 5
    assert alarms <= 3


@pytest.mark.parametrize(
    ("label", "more"),
    [(None, ""), (pl.lit(None), ""), (pl.lit("NA"), ""), (pl.lit("pending"), "--no-labels")],
)
def test_a_dead_alert_is_short_with_no_labels(desk, label, more):
    calibrated(desk, "a", guarantee="coverage")
    table = patients(3000, 1, ill=pl.col("ill") / 1e6)
    (table.drop("label") if label is None else table.with_columns(label=label)).write_csv("t.csv")
    result = desk.run(command(more=f"-o r-a.json {more}"))
    assert ("no labels" in result.err) == (not more)
    assert re.search("SHORT .*fallen", monitor(desk, 5).out)


def test_labels_that_are_partly_there_or_misnamed_are_refused(desk):
    calibrated(desk, "a", guarantee="coverage")
    late = pl.when(pl.int_range(3000) < 1000).then("label")
    patients(3000, 1, label=late).write_csv("t.csv")
    error = desk.refused(command(more="-o r.json"))
    assert all(text in error for text in ("line 1002", "2,000 of 3,000", "--no-labels"))
    assert "'outcome'" in desk.refused(command(more="-o r.json --column label=outcome"))


def test_only_an_alert_can_do_without_labels(desk):
    desk.study(epsilon=1)
    desk.numbers()
    desk.calibrate(a="t.csv")
    assert "an alert" in desk.refused(command(more="-o r.json --no-labels"))


def test_a_cohort_is_rechecked_again_when_its_labels_come_with_keepers(desk):
    calibrated(desk, "ab", guarantee="pooled", keepers=keepers())
    recheck(desk, "ab", more="--no-labels", name="early")
    error = desk.refused(command("b", more="-o r.json"), 4)
    assert re.search(r"--budget.* 2\b", error)
    recheck(desk, "ab", more="--budget 2")
    files = sent()
    for keeper in ("k1", "k2"):
        desk.run(f"keeper tally {keeper} {files} -o tally-{keeper}.json")
    early, late = monitor(desk, 0, "--json").json["verdicts"]
    assert early["coverage"] is None
    assert late["coverage"] > 0.85
    assert early["flagged"][0] == pytest.approx(late["flagged"][0], abs=0.01)
    assert len(_rechecks_in(Path(), fc.load("p.json").fingerprint)) == 6
    assert not _rechecks_in(Path(), "another predictor")


def test_rows_do_not_become_a_new_cohort_by_losing_or_gaining_their_labels(desk):
    calibrated(desk, "a", guarantee="coverage")
    patients(4000, "a").write_csv("t.csv")
    assert "new cohort" in desk.refused(command(more="-o r.json --no-labels"), 4)
    recheck(desk, "a", more="--no-labels")
    assert "new cohort" in desk.refused(command(cohort="Q2", more="-o r.json"), 4)


@pytest.mark.parametrize("kind", ["alone", "pool", "keepers"])
@pytest.mark.parametrize("more", ["", "--no-labels"])
def test_a_recheck_that_could_never_tell_anything_is_refused(desk, kind, more):
    keys = {"keepers": keepers()} if kind == "keepers" else {}
    calibrated(desk, "ab", guarantee="coverage" if kind == "alone" else "pooled", **keys)
    patients(30, 1).write_csv("t.csv")
    assert "epsilon" in desk.refused(command(more=f"-o r.json {more}", epsilon=0.05), 3)


def test_plan_and_a_dry_run_foresee_the_same_falls(desk):
    calibrated(desk, "ab", guarantee="pooled")
    patients(500, 1).write_csv("t.csv")
    plan = "plan study.toml --recheck-rows 500 --recheck-epsilon 0.5"
    dry_run = command(more="--dry-run", epsilon=0.5)
    falls = desk.run(f"{dry_run} --json").json["falls_seen"]
    assert desk.run(f"{plan} --json").json["rechecks"][0]["falls_seen"] == pytest.approx(falls)
    assert falls["1"] < falls["2"] < falls["4"] < 0.9
    for line in (plan, dry_run):
        assert f"to {int(100 * falls['1'])}%" in desk.run(line).out
    assert "stops flagging" in desk.run(f"{dry_run} --no-labels").out


def test_aggregate_gives_a_pools_figures_on_day_one(desk):
    calibrated(desk, "ab", guarantee="pooled")
    line = "aggregate study.toml a.release b.release -o p.json"
    [figures] = desk.run(f"{line} --json").json["performance"]
    risks = pl.concat([patients(4000, site) for site in "ab"])["ill"]
    flagged = (risks >= fc.load("p.json").cutoffs()["ill"]).mean()
    assert figures["flagged"][0] == pytest.approx(flagged, abs=0.02)
    assert f"{figures['flagged'][0]:.1%}" in desk.run(line).out
