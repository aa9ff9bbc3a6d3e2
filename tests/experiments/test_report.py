import base64
import re
import xml.etree.ElementTree as ET

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.experiments import flights, plots
from fedcredal.experiments.page import findings
from fedcredal.experiments.summaries import by_cell
from fedcredal.experiments.sweeps import one_draw

DELAY = fc.Study(score="absolute", epsilon=1)
BANDS = fc.Study(score="lac", classes=flights.BANDS, epsilon=1)
NAMES = {"EV": "<script>alert(1)</script>", "9E": "=cmd|$x^$ 東京", "US": "../up"}


def three_sites(task):
    return flights.table(task).filter(pl.col("site").is_in(list(NAMES)))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "out"
    table = three_sites("bands").with_columns(pl.col("site").replace(NAMES))
    fc.sweep(BANDS.replace(name="<b>&co"), table, epsilon=[0.1, 1], repeats=4, out=folder)
    return folder


@pytest.mark.slow
def test_the_report_needs_no_other_file_and_says_what_is_not_promised(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == len(list((out / "figures").iterdir())) == 7
    assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
    for text in ("not private", "NOT covered", "refused", "Imprecision"):
        assert text in page


def test_users_text_stays_text(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    figure = ET.fromstring(base64.b64decode(re.search(r'base64,([^"]*)"', page)[1]))
    assert NAMES["9E"] in figure.itertext()
    assert "'" + NAMES["9E"] in pl.read_csv(out / "sites.csv", infer_schema=False)["site"]
    assert [path.name for path in out.parent.iterdir()] == ["out"]


def test_the_saved_draw_is_the_first_repeat_and_aggregates_again(out):
    predictor = fc.load(out / "predictor.json")
    releases = [fc.load(path) for path in (out / "releases").iterdir()]
    assert predictor.simulated
    assert fc.aggregate(predictor.study, releases).to_json() == predictor.to_json()
    results = pl.read_csv(out / "results.csv", infer_schema_length=None)
    first = results.filter(method="superset", epsilon=1, repeat=0)
    assert first["threshold"][0] == predictor.threshold()


@pytest.mark.parametrize(
    ("study", "keys", "says"),
    [
        (DELAY.replace(guarantee="pooled"), {}, "Single sites are NOT covered"),
        (DELAY.replace(guarantee="coverage", delta=0), {}, "needs a `delta`"),
        (DELAY.replace(private=False), {"rows": 5}, "unbounded in 100%"),
        (DELAY, {"rows": 20, "baselines": False, "sites": 1}, "is too small for"),
        (BANDS.replace(per_class=True, epsilon=8), {}, "least covered class"),
        (BANDS.replace(score="nll", contour="evalue", cap=20, mean_loss=1.3), {}, "e-values"),
    ],
)
@pytest.mark.slow
def test_every_kind_of_study_gets_a_report(study, keys, says, tmp_path):
    table = three_sites("bands" if study.classes else "delay")
    fc.simulate(study, table, repeats=2, out=tmp_path, **keys)
    assert says in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(list((tmp_path / "releases").iterdir())) == keys.get("sites", 3)


def test_a_folder_with_someones_own_predictor_is_left_alone(tmp_path):
    (tmp_path / "predictor.json").write_text("real")
    with pytest.raises(fc.InputError, match=r"predictor\.json"):
        fc.simulate(DELAY, three_sites("delay"), repeats=2, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["real"]


@pytest.mark.slow
def test_a_rerun_replaces_its_own_files_but_not_one_that_was_put_in_their_place(tmp_path):
    table = three_sites("delay")
    for seed in (0, 1):
        fc.simulate(DELAY, table, repeats=2, seed=seed, baselines=False, out=tmp_path)
    table.write_csv(tmp_path / "sites.csv")
    with pytest.raises(fc.InputError, match=r"sites\.csv"):
        fc.simulate(DELAY, tmp_path / "sites.csv", repeats=2, out=tmp_path)
    assert (tmp_path / "sites.csv").read_text() == table.write_csv()


def test_imprecision_is_split_at_equal_levels():
    table = three_sites("bands")
    draw = one_draw(BANDS, table)
    stages = draw.imprecision()
    assert stages["exact"] < stages["levels"] < stages["hull"] < stages["private"]
    outputs = table.select(flights.BANDS)[draw.test]
    assert stages["private"] == pytest.approx(
        draw.predictor.uncertainty(outputs).imprecision.mean()
    )
    levels = draw.predictor.releases[0].body.levels
    plain = one_draw(BANDS.replace(private=False, levels=levels), table).predictor
    assert stages["hull"] == pytest.approx(plain.uncertainty(outputs).imprecision.mean())
    alone = one_draw(BANDS, table, sites=1).imprecision()
    assert alone["hull"] == alone["levels"]


def test_the_figures_show_the_tables_numbers():
    results = fc.sweep(DELAY, three_sites("delay"), epsilon=[1, 4], repeats=3)
    cells = by_cell(results).filter(method="superset")
    for plot, column in ((plots.size, "size"), (plots.worst_coverage, "worst_coverage")):
        [line] = [c for c in plot(results).axes[0].containers if "superset" in c.get_label()]
        np.testing.assert_allclose(line[0].get_ydata().astype(float), cells[column])
    [dots] = plots.coverage(results, ["superset"], epsilon=4).axes[0].containers
    assert dots[0].get_xdata().min() == pytest.approx(cells["worst_coverage"][1])


def test_the_answer_admits_a_shortfall():
    results = fc.simulate(DELAY, three_sites("delay"), repeats=20, baselines=False)
    assert "meets" in findings(by_cell(results), DELAY)[0]
    worse = results.with_columns(pl.col("coverage") - 0.04)
    assert "fell short" in findings(by_cell(worse), DELAY)[0]
