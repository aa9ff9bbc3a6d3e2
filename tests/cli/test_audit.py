import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from tests.steps import seeded_release


def test_figures_are_given_by_class_and_by_any_column(desk):
    desk.study(classes=["a", "b", "c"])
    desk.classes()
    desk.calibrate()
    desk.classes("new.csv", 600, seed=1, ward=["east", "west", None] * 200)
    table = desk.run("predict p.json new.csv").table.with_columns(
        hit=pl.col("set").str.contains(pl.col("label")), size=pl.col("set_size").cast(int)
    )
    groups = desk.run("audit p.json new.csv --by ward --json").json["groups"]
    assert len(groups) == 6
    for group in groups:
        column = pl.col("label" if group["by"] == "class" else "ward").fill_null("")
        rows = table.filter(column == group["group"])
        assert (group["coverage"], group["mean_size"]) == (rows["hit"].mean(), rows["size"].mean())
        assert not group["promised"]
    result = desk.run("audit p.json new.csv --by ward")
    assert "own eyes" in result.out
    assert "ward = (blank)" in result.out
    assert not result.err


def test_calibration_rows_are_recognised_with_and_without_the_ledger(desk):
    desk.study()
    desk.numbers()
    desk.calibrate()
    pl.read_csv("t.csv").reverse().write_parquet("copy.parquet")
    assert "same rows" in desk.run("audit p.json copy.parquet").err
    assert "probably" in desk.run("audit p.json t.csv --ledger elsewhere").err


def test_held_back_rows_pass_for_new_and_their_whole_table_does_not(desk):
    desk.study(alpha=0.001)
    desk.numbers(site=["north", "south"] * 500)
    desk.calibrate("--hold-back 0.5 --held-out held.csv")
    result = desk.run("audit p.json held.csv --json").json
    assert not result["calibration_rows"]
    assert result["overall"]["mean_size"] is None
    assert desk.run("audit p.json t.csv --site north --json").json["calibration_rows"]


def test_a_sites_own_rule_is_audited_on_its_own_rows(desk):
    desk.study()
    spread, site = np.tile([1, 5], 500), ["north", "south"] * 500
    desk.numbers(spread=spread, site=site)
    desk.calibrate(north="t.csv", south="t.csv")
    desk.numbers("new.csv", spread=spread, site=site, seed=1)
    own = desk.run("audit p.json new.csv --site north --json").json["overall"]
    shared = desk.run("audit p.json new.csv --json").json["groups"]
    assert own["rows"] == 500
    assert own["mean_size"] < shared[0]["mean_size"] / 3
    assert [(each["group"], each["promised"]) for each in shared] == [
        ("north", True),
        ("south", True),
    ]


def test_a_site_that_is_spelled_nearly_right_is_refused_as_in_a_release(desk):
    desk.study()
    desk.numbers()
    desk.calibrate()
    desk.numbers(spread=5, site=["North"] * 1000)
    assert "nearly 'north'" in desk.refused("audit p.json t.csv")
    table = pl.read_csv("t.csv")
    with pytest.raises(fc.InputError, match="nearly 'north'"):
        fc.audit(fc.load("p.json"), table, table["label"])


def test_a_class_that_is_being_missed_is_named_with_the_study_that_would_promise_it(desk):
    desk.study(classes=["well", "ill"])
    desk.table(ill=np.linspace(0.01, 0.2, 1000), label=["ill"] * 50 + ["well"] * 950)
    desk.calibrate()
    desk.table(ill=np.linspace(0.02, 0.3, 800), label=["ill"] * 40 + ["well"] * 760)
    said = desk.run("audit p.json t.csv").err
    assert "0.0%" in said
    assert 'per_class = { "ill" = 0.1 }' in said


@pytest.mark.parametrize(
    ("caught", "missed", "code", "says"),
    [
        (60, 0, 0, "MET"),
        (40, 20, 5, "LOW"),
        (10, 0, 6, "1,836"),
        (0, 0, 6, "UNCLEAR"),
    ],
)
@pytest.mark.slow
def test_a_pooled_site_and_an_outsider_get_a_verdict_on_a_pools_alert(
    desk, caught, missed, code, says
):
    alert = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "class_shares": {"ill": 0.5}}
    study = fc.Study(score="lac", guarantee="pooled", epsilon=2, **alert)
    rows = np.linspace(0.1, 0.9, 4000), np.resize(["well", "ill"], 4000)
    fc.aggregate(study, [seeded_release(study, *rows, site) for site in "ab"]).save("p.json")
    risks = [0.9] * caught + [0.001] * (missed + 500)
    desk.table("new.csv", ill=risks, label=["ill"] * (caught + missed) + ["well"] * 500)
    assert says in desk.run("audit p.json new.csv", code=5 * (code == 5)).out
    assert says in desk.run("audit p.json new.csv --outside", code=code).out
    assert desk.run("audit p.json new.csv --outside --json", code=code).json["unclear"] == (
        code == 6
    )
