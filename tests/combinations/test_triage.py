"""Promised predictive values, from `init` to `monitor`. The rows are seeded, and the noise real."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import fedcredal as fc
from fedcredal.assess import monitor
from fedcredal.cli.main import app
from fedcredal.site.policy import Policy, Refusal

CLASSES = ["well", "sepsis"]
STUDY = fc.Study(
    score="precision",
    classes=CLASSES,
    per_class={"well": 0.03, "sepsis": 0.4},
    class_shares={"sepsis": 0.2},
    epsilon=4,
)


def patients(seed, *, missing=0.0):
    """This share of the patients at low risk have sepsis after all."""
    generator = np.random.default_rng(seed)
    risk = expit(generator.normal(-2.6, 2.6, 8000))
    ill = generator.random(len(risk)) < np.maximum(risk, missing)
    return pl.DataFrame({"sepsis": risk, "label": np.array(CLASSES)[ill.astype(int)]})


@pytest.fixture(scope="module")
def predictor():
    return fc.aggregate(STUDY, [fc.release(STUDY, patients(0), site="north")])


def answers(predictor, table):
    sets = predictor.predict_set(table)
    return np.where(sets.sum(axis=1) == 1, np.array(CLASSES)[sets.argmax(axis=1)], "")


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_an_audit_counts_by_the_answer_and_not_by_the_label(predictor):
    given = answers(predictor, table := patients(1))
    result = fc.audit(predictor, table)
    assert [figure.group for figure in result.groups] == CLASSES
    for figure in result.groups:
        own = given == figure.group
        assert figure.coverage == pytest.approx((table["label"].to_numpy() == given)[own].mean())
        assert figure.decided == pytest.approx(own.mean())
    assert result.overall.decided == pytest.approx((given != "").mean())
    assert fc.audit(predictor, patients(1, missing=0.15)).failed


def test_monitoring_blames_the_answer_that_has_gone_wrong(predictor, tmp_path):
    keys = {"site": "north", "epsilon": 4, "ledger": fc.Ledger(tmp_path / "ledger"), "cohort": "Q2"}
    found = fc.monitor(predictor, [fc.recheck(predictor, patients(2, missing=0.15), **keys)])
    assert {v.stratum: v.short for v in found.verdicts} == {"well": True, "sepsis": False}
    assert all(row.cells != ["-"] for row in monitor.table(STUDY, found.verdicts).rows)


def test_predict_leaves_the_answer_empty_where_the_rule_abstains(predictor, tmp_path):
    predictor.save(tmp_path / "predictor.json")
    (table := patients(3)).write_csv(tmp_path / "new.csv")
    run("predict", tmp_path / "predictor.json", tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")["answer"].fill_null("").to_list()
    assert written == answers(predictor, table).tolist()
    assert set(written) == {"", *CLASSES}


@pytest.mark.parametrize(
    ("options", "per_class"),
    [
        (["--npv", 0.97, "--ppv", 0.6], STUDY.per_class),
        (["--ppv", 0.6, "--classes", "sepsis,well"], {"sepsis": 0.4}),
        (["--abstain"], False),
    ],
)
def test_init_promises_each_value_for_its_own_answer(options, per_class, tmp_path):
    patients(4).write_csv(tmp_path / "rows.csv")
    run("init", tmp_path / "rows.csv", "-o", tmp_path / "study.toml", *options)
    study = fc.Study.load(tmp_path / "study.toml")
    assert (study.score, study.per_class) == ("precision", per_class)


def test_a_simulation_sizes_by_the_share_decided_and_names_what_it_leaves_out(predictor, tmp_path):
    table = patients(5)
    results = fc.simulate(STUDY, table, split="equal", sites=1, repeats=3, jobs=1, out=tmp_path)
    ran = results.drop_nulls("repeat")
    assert set(ran["method"]) == {"local", "centralized", "exact-hull", "coverage", "pooled"}
    assert results.filter(method="fcp")["note"].str.contains("precision").all()
    assert ran["size"].mean() == pytest.approx((answers(predictor, table) != "").mean(), abs=0.15)
    assert ran.filter(pl.col("class") == "well")["coverage"].mean() > 0.97


def test_a_simulation_reports_a_rule_that_never_answers(tmp_path):
    table = patients(6, missing=0.5).with_columns(pl.col("sepsis") / 100)
    table.write_csv(tmp_path / "rows.csv")
    STUDY.save(tmp_path / "study.toml")
    options = ["--split", "equal", "--sites", 1, "--repeats", 2, "--out", tmp_path / "out"]
    run("simulate", tmp_path / "study.toml", tmp_path / "rows.csv", *options)
    assert pl.read_csv(tmp_path / "out" / "summary.csv")["size"].max() == 0


def test_a_server_cannot_vary_between_precision_and_another_score():
    keys = {"classes": CLASSES, "epsilon": 1, "guarantee": "coverage"}
    sets, decisions = fc.Study(score="lac", **keys), fc.Study(score="precision", **keys)
    for agreed, asked in ((sets, decisions), (decisions, sets)):
        with pytest.raises(Refusal):
            Policy([agreed]).check(asked, "north")
    assert Policy([decisions]).check(decisions.replace(alpha=0.2), "north") == decisions
