"""`survey`, `refine`, `recheck`, `monitor` and `report`, as operators type them."""

from pathlib import Path

import numpy as np

import fedcredal as fc


def growing(desk, path, seed, rows=4000):
    generator = np.random.default_rng(seed)
    x = generator.uniform(1, 10, rows)
    desk.table(path, prediction=x, label=x * generator.lognormal(0, 0.5, rows))


def test_survey_release_and_recheck_of_one_table_cost_one_epsilon(desk):
    desk.study(epsilon=1, prediction_range=(1, 10), sites={"north": 4000})
    growing(desk, "t.csv", 0)
    said = desk.run("survey study.toml t.csv --site north -o survey.json").out
    assert "1,200" in said
    assert "narrower" in desk.run("refine study.toml survey.json -o shaped.toml").out
    hold = "--hold-back 0.2 --held-out new.csv"
    assert (
        desk.run(f"release shaped.toml t.csv --site north -o n.json {hold} --json").json["rows"]
        == 2000
    )
    desk.run("aggregate shaped.toml n.json -o p.json")
    assert "calibration" in desk.refused(
        "recheck p.json t.csv --site north --epsilon 1 -o r.json", 4
    )
    desk.run("recheck p.json new.csv --site north --epsilon 1 -o r.json")
    assert fc.load("r.json").rows == 800
    assert fc.Ledger().totals("north").most.epsilon == 1


def test_a_shape_can_come_from_a_table_that_may_be_published(desk):
    desk.study(epsilon=1)
    growing(desk, "public.csv", 0)
    desk.run("refine study.toml --public public.csv -o shaped.toml")
    assert fc.Study.load("shaped.toml").shape
    assert not Path("ledger.sqlite").exists()


def test_monitor_exits_with_5_and_the_report_shows_the_site_that_drifted(desk):
    """Real noise. North gets easier and south far harder, so no noise can change a verdict."""
    desk.study(epsilon=1)
    desk.numbers("n.csv"), desk.numbers("s.csv", seed=1)
    desk.calibrate(north="n.csv", south="s.csv")
    for seed, (site, spread) in enumerate((("north", 0.7), ("south", 3)), 2):
        desk.numbers(seed=seed, spread=spread)
        desk.run(f"recheck p.json t.csv --site {site} --epsilon 0.5 --cohort Q2 -o {site}-Q2.json")
    assert "south" in desk.run("monitor p.json north-Q2.json").out
    assert desk.run("monitor p.json north-Q2.json south-Q2.json --json", 5).json["short"] == [
        "south"
    ]
    for _ in range(2):
        desk.run("report p.json north-Q2.json south-Q2.json -o report.html")
    assert "holds at south" in Path("report.html").read_text("utf-8")


def test_a_dry_run_writes_its_statement_as_a_page_to_sign(desk):
    desk.study(epsilon=1, name="<u>x")
    desk.numbers()
    desk.run("release study.toml t.csv --site '<b>n' --dry-run --statement sign.html")
    page = Path("sign.html").read_text("utf-8")
    assert "epsilon = 1.0, delta = 1e-06" in page
    assert "Signature" in page
    assert "<b>" not in page
    assert "<u>" not in page
    assert not Path("ledger.sqlite").exists()
