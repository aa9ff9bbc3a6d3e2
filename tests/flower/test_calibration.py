"""`register` and `calibrate` as a consortium's own app uses them, with no network."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from polars.exceptions import PanicException

import fedcredal as fc
from fedcredal.flower import calibrate, protocol, recheck, register
from tests.flower.grid import LocalGrid

pytestmark = pytest.mark.usefixtures("in_process")

STUDY = fc.Study(score="absolute", epsilon=1, prediction_range=(0, 10))


class Sites:
    """Sites whose errors grow with the prediction. The weights are one factor on it."""

    def __init__(self, folder, study=STUDY):
        self.folder, self.cohort, self.drift, self.budgets = folder, None, {}, {}
        self.app = ClientApp()
        register(
            self.app,
            self.rows,
            studies=[study],
            ledger=lambda context: self.ledger(context.node_config["site"]),
            cohort=lambda _: self.cohort,
        )

    def ledger(self, site):
        return fc.Ledger(self.folder / f"{site}.sqlite", self.budgets.get(site))

    def spent(self, *sites):
        return [float(self.ledger(site).totals(site).most.epsilon) for site in sites]

    def rows(self, message, context):
        site, size = context.node_config["site"], context.node_config["rows"]
        generator = np.random.default_rng(list(f"{site} {self.cohort}".encode()))
        x = generator.uniform(1, 10, size)
        labels = x * generator.lognormal(0, 0.4, size) * self.drift.get(site, 1)
        if "arrays" in message.content:
            x = x * message.content["arrays"].to_numpy_ndarrays()[0][:size]
        return site, x, labels

    def grid(self, *others, **sizes):
        return LocalGrid([*((self.app, {"site": s, "rows": n}) for s, n in sizes.items()), *others])


@pytest.fixture
def sites(tmp_path):
    return Sites(tmp_path)


def weights(*values):
    return ArrayRecord([np.array(values, dtype=float)])


def test_unnamed_nodes_give_the_aggregate_of_what_their_ledgers_hold(sites):
    predictor = calibrate(sites.grid(a=1500, b=2000), STUDY)
    assert predictor == fc.aggregate(STUDY, [sites.ledger(s).stored(STUDY, s) for s in "ab"])
    assert sites.spent("a", "b") == [1, 1]


def test_a_second_run_costs_nothing_and_says_that_the_releases_are_stored(sites):
    first, said = calibrate(sites.grid(a=1500), STUDY), []
    assert calibrate(sites.grid(a=1500), STUDY, say=said.append) == first
    assert said[-1] == f"a: answered, with its release of {first.releases[0].made}"
    assert sites.spent("a") == [1]


def test_with_no_ledger_given_a_site_allows_one_release():
    app = ClientApp()
    register(app, lambda *_: ("a", [0] * 1000, range(1000)), studies=[STUDY])
    calibrate(LocalGrid([(app, {})]), STUDY)
    with pytest.raises(fc.InputError, match="over-budget"):
        calibrate(LocalGrid([(app, {})]), STUDY.replace(name="again"))
    assert len(fc.Ledger().entries()) == 1


def test_new_weights_are_a_new_study_that_is_paid_for(sites):
    sites.budgets["a"] = 2
    first, again, second = (
        calibrate(sites.grid(a=1500), STUDY, arrays=weights(w)) for w in (1, 1, 2)
    )
    assert first == again
    assert first.study.model != second.study.model
    with pytest.raises(fc.InputError, match="over-budget"):
        calibrate(sites.grid(a=1500), STUDY, arrays=weights(3))
    assert sites.spent("a") == [2]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_that_spoil_one_row_give_the_same_kind_of_replies_as_any_others(sites, bad):
    sites.budgets["a"], forms = 2, []
    for first in (1.0, bad):
        grid = sites.grid(a=1500)
        predictor = calibrate(grid, STUDY, arrays=weights(first, *[1] * 1499))
        *offers, release = (protocol.read_reply(reply.content) for reply in grid.seen)
        forms.append((offers, release.model_dump(exclude={"study", "body"}), release.body.levels))
        assert np.isfinite(predictor.threshold())
    assert forms[0] == forms[1]


def test_weights_that_spoil_more_than_one_row_in_a_hundred_cost_nothing(sites):
    with pytest.raises(fc.InputError, match="failed"):
        calibrate(sites.grid(a=1500), STUDY, arrays=weights(*[np.nan] * 16, *[1] * 1484))
    assert sites.spent("a") == [0]
    calibrate(sites.grid(a=1500), STUDY, arrays=weights(*[np.nan] * 15, *[1] * 1485))
    assert sites.spent("a") == [1]


@pytest.mark.parametrize("survey", [False, True])
def test_a_node_whose_table_has_changed_does_not_send_its_stored_answer(sites, survey, caplog):
    first = calibrate(sites.grid(a=3000), STUDY, survey=survey)
    sites.drift["a"] = 2
    with pytest.raises(fc.InputError, match=r"\(failed\)"):
        calibrate(sites.grid(a=3000), STUDY, survey=survey)
    assert "has changed" in caplog.text
    sites.drift.clear()
    assert calibrate(sites.grid(a=3000), STUDY, survey=survey) == first
    assert sites.spent("a") == [1]


def test_with_weights_a_stored_answer_is_sent_whatever_the_rows_hold(sites):
    first = calibrate(sites.grid(a=1500), STUDY, arrays=weights(1))
    sites.drift["a"] = np.nan
    assert calibrate(sites.grid(a=1500), STUDY, arrays=weights(1)) == first


def test_a_node_with_no_ledger_says_so_and_one_that_must_have_it_refuses(sites, caplog):
    calibrate(sites.grid(a=1500), STUDY)
    assert "must_exist" in caplog.text
    caplog.clear()
    calibrate(sites.grid(a=1500), STUDY)
    assert "must_exist" not in caplog.text
    strict = fc.Ledger(sites.ledger("a").path, must_exist=True)
    strict.path.unlink()
    register(app := ClientApp(), sites.rows, studies=[STUDY], ledger=strict)
    with pytest.raises(fc.InputError, match=r"\(failed\)"):
        calibrate(LocalGrid([(app, {"site": "a", "rows": 1500})]), STUDY)
    assert not strict.path.exists()


def test_a_node_is_asked_once_whether_a_column_names_people(caplog):
    frame = {"prediction": np.zeros(1000), "bed": np.arange(1000) % 50}

    def run(name, **more):
        app, given = ClientApp(), ("a", frame, np.arange(1000.0), more)
        register(app, lambda *_: given, studies=[STUDY], ledger=fc.Ledger(budget=2))
        return calibrate(LocalGrid([(app, {})]), STUDY.replace(name=name))

    with pytest.raises(fc.InputError, match=r"\(failed\)"):
        run("unstated")
    assert "bed" in caplog.text
    run("stated", person="-")
    run("remembered")
    assert len(fc.Ledger().entries()) == 2


def test_a_site_that_is_too_small_costs_nobody_anything_and_the_advice_works(sites):
    sizes = {"a": 4000, "b": 4000, "c": 450, "d": 400, "e": 90}
    with pytest.raises(fc.TooFewRowsError, match=r"was spent.*--without"):
        calibrate(sites.grid(**sizes), STUDY.replace(threshold_range=(2, 8)))
    assert sites.spent(*sizes) == [0] * 5
    pooled = {"guarantee": "coverage", "pools": {"small sites": ["d", "e"]}}
    study = STUDY.replace(threshold_range=(2, 8), sites=list(sizes), **pooled)
    assert list(calibrate(sites.grid(**sizes), study).members) == [*"abc", "small sites"]


def test_a_site_that_cannot_pay_costs_nobody_anything(sites):
    sites.budgets["c"], study = 0.5, STUDY.replace(sites=list("abc"))
    with pytest.raises(fc.InputError, match=r"'c' refused \(over-budget\).*Nothing was spent"):
        calibrate(sites.grid(a=1500, b=1500, c=1500), study)
    assert sites.spent(*"abc") == [0, 0, 0]
    assert calibrate(sites.grid(a=1500, b=1500, c=1500), study, without=["c"]).missing == ("c",)


def test_two_nodes_that_claim_one_site_are_refused(sites):
    with pytest.raises(fc.InputError, match=r"'a'.*two nodes"):
        calibrate(sites.grid((sites.app, {"site": "a", "rows": 900}), a=1500, b=1500), STUDY)
    assert sites.spent("a", "b") == [0, 0]


def test_a_missing_site_is_named_beside_the_nodes_that_match_none(sites):
    grid = sites.grid((ClientApp(), {}), a=1500, North=1500)
    with pytest.raises(fc.InputError, match="'north'") as refusal:
        calibrate(grid, STUDY.replace(sites=["a", "north"]))
    assert "matched to no site: 101 (it is site 'North')" in str(refusal.value)
    assert "102 (failed outside fedcredal's handler" in str(refusal.value)
    assert sites.spent("a") == [0]


@pytest.mark.parametrize("error", [KeyError, PanicException])
def test_no_text_of_an_error_in_rows_reaches_the_server(error):
    def rows(message, context):
        raise error("patient 1234")

    app = ClientApp()
    register(app, rows, studies=[STUDY])
    with pytest.raises(fc.InputError, match="failed"):
        calibrate(grid := LocalGrid([(app, {})]), STUDY)
    assert [protocol.read_reply(reply.content) for reply in grid.seen] == ["failed"]


def test_a_site_joins_and_another_leaves_and_only_the_new_one_pays(sites):
    first = calibrate(sites.grid(a=1500, b=1500), STUDY.replace(sites=["a", "b"]))
    second = calibrate(sites.grid(a=1500, c=1500), STUDY.replace(sites=["a", "c"]))
    assert second.releases[0] == first.releases[0]
    assert second.sites == ("a", "c")
    assert sites.spent(*"abc") == [1, 1, 1]


def test_a_site_is_added_to_a_pool_and_only_it_pays(sites):
    sizes = {"a": 400, "b": 400, "c": 30}
    for names in ("ab", "abc"):
        study = STUDY.replace(sites=list(names), pools={"p": list(names)}, threshold_range=(2, 8))
        predictor = calibrate(sites.grid(**{name: sizes[name] for name in names}), study)
    assert predictor.members["p"].sites == ("a", "b", "c")
    assert sites.spent(*"abc") == [1, 1, 1]


def test_both_rounds_cost_one_epsilon_and_a_rerun_nothing(sites):
    sizes = {"a": 3000, "b": 3000, "c": 600}
    first = calibrate(sites.grid(**sizes), STUDY, survey=True)
    assert first.study.shape.above[-1] > 2 * first.study.shape.above[0]
    assert [release.rows for release in first.releases] == [2100, 2100, 600]
    assert calibrate(sites.grid(**sizes), STUDY, survey=True) == first
    assert sites.spent(*sizes) == [1, 1, 1]


def test_a_site_that_joins_after_the_releases_takes_their_shape_and_only_it_pays(sites):
    first = calibrate(sites.grid(a=3000, b=3000), STUDY, survey=True)
    second = calibrate(sites.grid(a=3000, b=3000, c=3000), STUDY, survey=True)
    assert (second.study.shape, second.releases[:2]) == (first.study.shape, first.releases)
    assert [entry.kind for entry in sites.ledger("c").entries()] == ["release"]
    assert sites.spent(*"abc") == [1, 1, 1]


def test_no_survey_is_paid_for_while_a_site_could_not_pay_for_the_release_after_it(sites):
    calibrate(sites.grid(a=3000), STUDY.replace(name="earlier"), survey=True)
    sites.budgets["a"] = 1.5
    with pytest.raises(fc.InputError, match=r"over-budget.*Nothing was spent"):
        calibrate(sites.grid(a=3000, b=3000), STUDY, survey=True)
    assert sites.spent("a", "b") == [1, 0]


def test_a_run_that_fails_after_its_surveys_does_not_say_that_nothing_was_spent(sites):
    def cut_after_the_survey(context):
        sites.budgets["a"] = 0.5 if sites.ledger("a").entries() else 1
        return sites.ledger("a")

    app = ClientApp()
    register(app, sites.rows, studies=[STUDY], ledger=cut_after_the_survey)
    with pytest.raises(fc.InputError, match="surveys are paid for") as refusal:
        calibrate(LocalGrid([(app, {"site": "a", "rows": 3000})]), STUDY, survey=True)
    assert "Nothing was spent" not in str(refusal.value)


def test_a_recheck_of_a_new_cohort_names_the_site_that_drifted(sites):
    """Coverage at b falls to about a half, which no noise hides. At a it rises."""
    predictor = calibrate(sites.grid(a=1500, b=1500), STUDY.replace(alpha=0.1))
    with pytest.raises(fc.InputError, match="Nothing was spent"):
        recheck(sites.grid(a=1500, b=1500), predictor, 0.5)
    sites.cohort, sites.drift = "Q2", {"a": 0.8, "b": 2}
    assert fc.monitor(predictor, recheck(sites.grid(a=800, b=800), predictor, 0.5)).short == ("b",)
    assert sites.ledger("a").entries()[-1].epsilon == 0.5


@pytest.mark.slow
def test_importing_the_two_names_changes_no_environment_variable():
    code = "import os, flwr.serverapp, flwr.clientapp, numpy, scipy.special\n"
    code += "before = dict(os.environ)\nfrom fedcredal.flower import calibrate, register\n"
    code += "print(dict(os.environ) == before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


@pytest.mark.slow
def test_only_one_folder_imports_more_of_flower_than_its_public_modules():
    package, private = Path(fc.__file__).parent, set()
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            found = {module for module in modules if module.partition(".")[0] == "flwr"}
            if found - {"flwr.app", "flwr.clientapp", "flwr.serverapp"}:
                private.add(path.parent)
    assert private == {package / "flower" / "internal"}
