import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import fedcredal as fc
from fedcredal.data.names import Columns
from fedcredal.experiments import flights, runner
from fedcredal.experiments.consortium import drawn_rows
from fedcredal.experiments.methods import METHODS
from fedcredal.experiments.page import amount, findings, percent
from fedcredal.experiments.population import Population, Split
from fedcredal.experiments.summaries import by_cell, by_site
from fedcredal.experiments.sweeps import one_draw
from fedcredal.site.admission import least_rows

DELAY = fc.Study(score="absolute", epsilon=1)
BANDS = fc.Study(score="lac", classes=flights.BANDS, epsilon=1)


def three_sites(task="delay"):
    table = flights.table(task).filter(pl.col("site").is_in(["EV", "9E", "US"]))
    if task == "bands":
        return table
    spread = 20 + pl.col("prediction").abs()
    ends = {"lower": pl.col("prediction") - spread, "upper": pl.col("prediction") + spread}
    return table.with_columns(scale=spread, **ends)


@pytest.mark.parametrize("study", [DELAY, BANDS])
@pytest.mark.slow
def test_on_the_flights_pooling_fails_a_site_and_no_hull_does(study):
    """Each hull's verdict is a false alarm with probability at most 0.001."""
    table = flights.table("bands" if study.classes else "delay")
    results = fc.simulate(study, table, rows=2000, repeats=30, jobs=1)
    cells = {cell["method"]: cell for cell in by_cell(results).to_dicts()}
    assert cells["fcp"]["sites_short"] >= 1
    assert cells["fcp"]["worst_coverage"] < 0.89
    for method in ("exact-hull", "coverage", "superset", "pps", "local"):
        assert cells[method]["sites_short"] == 0
    assert cells["superset"]["worst_coverage"] > 0.9
    assert cells["pooled"]["sites_short"] >= 1
    assert results.filter(method="pooled")["note"].str.contains("NOT covered").all()
    assert 0.9 < cells["pooled"]["pooled_coverage"] + 2 * cells["pooled"]["pooled_margin"] < 0.92


def test_all_methods_and_budgets_get_the_same_splits():
    results = fc.sweep(DELAY, three_sites(), epsilon=[1, 8], repeats=6)

    def thresholds(**cell):
        return results.filter(**cell)["threshold"].to_numpy().reshape(6, 3)

    hull = thresholds(method="exact-hull")
    np.testing.assert_allclose(hull[:, 0], thresholds(method="local").max(axis=1))
    assert len(np.unique(hull)) > 1
    for epsilon in (1, 8):
        assert (thresholds(method="superset", epsilon=epsilon) >= hull).all()
    binding = results.filter("binds", method="exact-hull")["site"].to_list()
    assert binding == [["9E", "EV", "US"][k] for k in thresholds(method="local").argmax(axis=1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        DELAY,
        DELAY.replace(score="normalized", guarantee="coverage"),
        DELAY.replace(score="cqr", guarantee="pooled"),
        DELAY.replace(levels=[0.05, 0.3]),
        DELAY.replace(epsilon=8, confidence=0.9),
        BANDS,
        BANDS.replace(score="aps", alpha=0.7),
        BANDS.replace(score="raps"),
        BANDS.replace(per_class=True, epsilon=8),
        BANDS.replace(score="nll", contour="evalue", cap=8, mean_loss=1.5, alpha=0.6),
    ],
    ids=lambda study: f"{study.score}-{study.guarantee}",
)
def test_the_measures_are_those_of_the_predictors_own_regions(study):
    table = three_sites("bands" if study.classes else "delay")
    results = fc.simulate(study, table, repeats=2, seed=5, guarantee=study.guarantee)
    predictor = one_draw(study, table, seed=5).predictor
    sites = Population.of(study, table).sites(None, None, 5)
    for site, test in zip(sites, drawn_rows(sites, 5, 0)[1], strict=True):
        rows = table[test]
        assert set(rows["site"]) == {site.name}
        outputs, labels = rows.select(study.scoring.columns), rows["label"].to_numpy()
        if study.classes:
            sets = predictor.predict_set(outputs)
            positions = [study.classes.index(label) for label in labels]
            covered, sizes = sets[np.arange(len(rows)), positions], sets.sum(axis=1)
        else:
            low, high = predictor.predict_interval(outputs).T
            covered, sizes = (low <= labels) & (labels <= high), high - low
        groups = [labels == c for c in study.classes] if study.per_class else [slice(None)]
        found = results.filter(method=study.guarantee, repeat=0, site=site.name)
        np.testing.assert_allclose(found["coverage"], [covered[group].mean() for group in groups])
        np.testing.assert_allclose(found["size"], sizes.mean())


@pytest.mark.slow
def test_results_depend_on_the_seed_and_not_on_the_workers_or_the_grid():
    keys = {"repeats": 3, "guarantee": "coverage"}
    alone = fc.simulate(DELAY, three_sites(), jobs=1, **keys)
    wider = fc.sweep(DELAY, three_sites(), jobs=2, epsilon=[0.5, 1], **keys)
    assert_frame_equal(alone, wider.filter(pl.col("epsilon").ne_missing(0.5)), check_exact=True)
    assert not alone.equals(fc.simulate(DELAY, three_sites(), seed=1, **keys))


def alert_at_small_sites():
    """A study by sex, and 22 sites that each have a few cases."""
    generator = np.random.default_rng(0)
    risk = generator.beta(0.5, 4, 6600)
    label = np.where(generator.random(6600) < risk, "ill", "well")
    table = {"well": 1 - risk, "ill": risk, "label": label, "site": np.arange(6600) % 22}
    keys = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "groups": ["f", "m"]}
    study = fc.Study(score="lac", private=False, **keys)
    return study, pl.DataFrame(table | {"group": generator.choice(["f", "m"], 6600)})


def test_calibrating_on_the_pooled_rows_means_split_conformal_on_all_of_them():
    study, table = alert_at_small_sites()
    results = fc.simulate(study, table, repeats=3)
    drawn = drawn_rows(Population.of(study, table).sites(None, None, 0), 0, 0)[0]
    rows = table[np.concatenate(drawn)]
    outputs = rows.select(study.classes)
    release = fc.release(study, outputs, rows["label"], group=rows["group"], site="all")
    found = results.filter(method="centralized", repeat=0)["threshold"][:2]
    np.testing.assert_allclose(found, fc.aggregate(study, [release]).threshold())
    flagged = dict(by_cell(results).select("method", "flagged").rows())
    assert flagged["centralized"] < flagged["fcp"]
    [said] = [text for text in findings(by_cell(results), study) if "pooled rows" in text]
    assert percent(flagged["centralized"]) in said


@pytest.mark.parametrize("alert", [False, True])
def test_the_swing_holds_nine_repeats_of_ten_and_is_said(alert):
    study, table = alert_at_small_sites() if alert else (DELAY, three_sites())
    # One site, so that a repeat's size is that of any of its rows of results.
    results = fc.simulate(study, table, repeats=41, split="equal", sites=1, baselines=False)
    summary = by_cell(results)
    method = "exact-hull" if alert else "superset"
    lead = summary.filter(method=method).row(0, named=True)
    sizes = results.filter(method=method).unique("repeat")["size"].sort()
    assert (lead["swing_low"], lead["swing_high"]) == pytest.approx((sizes[2], sizes[38]))
    assert (percent if alert else amount)(lead["swing_high"]) in findings(summary, study)[1]


def test_a_sweep_varies_each_factor():
    factors = {"alpha": [0.1, 0.2], "delta": [1e-9, 1e-3], "sites": [1, 3], "rows": [900, 1800]}
    results = fc.sweep(DELAY, three_sites(), repeats=2, guarantee="superset", **factors)
    private = results.filter(method="superset")
    assert private.select(*factors).n_unique() == 16
    assert (private["site_rows"] == private["rows"]).all()
    assert private.filter(sites=1)["site"].n_unique() == 1
    assert (
        private.filter(alpha=0.2)["size"].max() < private.filter(alpha=0.1, sites=3)["size"].min()
    )
    assert private.filter(delta=1e-3)["size"].mean() < private.filter(delta=1e-9)["size"].mean()


def test_a_site_that_is_too_small_is_a_result():
    results = fc.sweep(DELAY, three_sites(), rows=[100, 2000], repeats=2)
    refused = results.filter(method="superset", rows=100)
    assert refused["note"].to_list() == [f"refused: needs {least_rows(DELAY.scheme, 1):,} rows"] * 3
    assert refused["coverage"].is_null().all()
    assert by_cell(results).filter(method="superset")["repeats"].to_list() == [None, 2]


def test_a_method_that_cannot_take_the_study_says_so():
    results = fc.simulate(BANDS.replace(per_class=True), three_sites("bands"), repeats=2)
    notes = dict(by_cell(results).select("method", "note").rows())
    assert all(notes[m].startswith("does not apply") for m in ("pps", "fedcp-qq"))


def test_drawing_more_rows_than_a_site_has_keeps_the_guarantee():
    table = {"site": ["a"] * 50, "label": np.arange(50.0) ** 2, "prediction": np.zeros(50)}
    study = DELAY.replace(private=False)
    site = by_site(fc.simulate(study, table, rows=400, repeats=100)).row(0, named=True)
    assert site["resampled"]
    assert 0.9 <= site["coverage"] + 2 * site["margin"] < 0.93


def test_people_count_equally_however_many_rows_they_have():
    """One person's 5,000 rows are never covered. Counted by rows, coverage would be under 0.3."""
    person = np.append(np.arange(1000), np.full(5000, 1000))
    label = np.where(person < 1000, np.linspace(0, 6, 6000), 100)
    table = {"person": person, "label": label, "prediction": np.zeros(6000)}
    study = DELAY.replace(unit="person", epsilon=4)
    results = fc.simulate(study, table, split="equal", sites=2, repeats=20)
    assert set(results["site_rows"]) == {375}
    assert 0.88 < by_cell(results).filter(method="superset")["worst_coverage"][0] < 0.95


def test_a_score_of_ones_own_is_called_a_fixed_number_of_times():
    calls = []

    def scorer(outputs, labels):
        calls.append(len(labels))
        return labels - outputs[:, 0]

    study = fc.Study(score="custom:signed", epsilon=1)
    results = fc.simulate(study, three_sites().drop("scale"), scorer=scorer, repeats=5)
    assert sum(calls) <= 2 * 8100
    assert results["size"].to_numpy() == pytest.approx(results["threshold"].to_numpy())


def test_a_file_and_a_frame_give_the_same_results(tmp_path):
    table = three_sites().rename({"label": "minutes"})
    table.write_csv(tmp_path / "t.csv")
    keys = {"columns": Columns(label="minutes"), "repeats": 2, "sites": 3, "baselines": False}
    keys["split"] = Split("shift", along="scale")
    from_file = fc.simulate(DELAY, tmp_path / "t.csv", **keys)
    assert_frame_equal(from_file, fc.simulate(DELAY, table, **keys))


def test_an_interrupted_sweep_keeps_its_cells_and_reuses_only_those_that_fit(tmp_path, monkeypatch):
    ran, run_cell = [], runner.run_cell

    def counted(cell, *rest):
        if len(ran) == stop:
            raise KeyboardInterrupt
        ran.append(cell)
        return run_cell(cell, *rest)

    monkeypatch.setattr(runner, "run_cell", counted)
    monkeypatch.setattr("fedcredal.experiments.page.publish", lambda *_: None)
    table, stop = three_sites(), 3
    with pytest.raises(KeyboardInterrupt):
        fc.simulate(DELAY, table, repeats=2, out=tmp_path)
    stop = None
    resumed = fc.simulate(DELAY, table, repeats=2, out=tmp_path)
    assert len(ran) == len(set(ran)) == len(METHODS)
    assert_frame_equal(resumed, fc.simulate(DELAY, table, repeats=2), check_exact=True)
    changed = table.with_columns(pl.col("label") + 1)
    for data, keys in (
        (changed, {}),
        (table, {"seed": 1}),
        (table.sort("site", descending=True), {}),
    ):
        ran.clear()
        fc.simulate(DELAY, data, repeats=2, out=tmp_path, **keys)
        assert len(ran) == len(METHODS)


def test_a_damaged_cell_runs_again(tmp_path, monkeypatch):
    monkeypatch.setattr("fedcredal.experiments.page.publish", lambda *_: None)
    options = {"repeats": 2, "baselines": False, "out": tmp_path}
    first = fc.simulate(DELAY, three_sites(), **options)
    min(tmp_path.glob("cells/*.parquet")).write_bytes(b"damaged")
    assert fc.simulate(DELAY, three_sites(), **options).equals(first)


def test_a_verdict_of_short_needs_more_than_chance():
    """Eleven sites at exactly 90%, in 300 cells: 0.3 false alarms are expected, and 5 is rare."""
    cell, repeat, site = np.indices((300, 30, 11)).reshape(3, -1)
    coverage = np.random.default_rng(0).normal(0.9, 0.01, len(cell))
    blank = fc.simulate(DELAY, three_sites(), repeats=2).head(1)
    results = pl.DataFrame({"rows": cell, "repeat": repeat, "site": site, "coverage": coverage})
    results = results.join(blank.drop(results.columns), how="cross")
    assert by_site(results)["short"].sum() < 5
    assert by_site(results.with_columns(pl.col("coverage") - 0.02))["short"].all()
    missed = by_site(results).select((pl.col("coverage") - 0.9).abs() > pl.col("margin"))
    assert 0.03 < missed.to_series().mean() < 0.07


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"epsilon": [1, 0]}, "epsilon"),
        ({"epsilon": []}, "epsilon"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"alpha": 90}, "alpha"),
        ({"guarantee": "best"}, "guarantee"),
        ({"repeats": 1}, "repeats"),
        ({"repeat": 5}, "repeat"),
        ({"sites": 4}, "3 sites"),
        ({"sites": 5000, "split": "equal"}, "too few"),
        ({"repeats": 1_000_000, "epsilon": [1, 2, 3, 4]}, "limit"),
        ({"runtime": "flower"}, "`out`"),
        ({"columns": Columns(site="airline")}, "airline"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(keys, cause):
    with pytest.raises(fc.InputError, match=cause):
        fc.sweep(DELAY, three_sites(), **keys)


def test_tables_and_studies_that_cannot_be_simulated_are_refused():
    with pytest.raises(fc.InputError, match="site"):
        fc.simulate(DELAY, three_sites().drop("site"))
    with pytest.raises(fc.InputError, match="sweep"):
        fc.simulate(DELAY, three_sites(), epsilon=2)
    with pytest.raises(fc.InputError, match="prototype"):
        fc.simulate(fc.Study(score="prototype", features=["x"], radius=1, epsilon=1), {"x": [0]})
