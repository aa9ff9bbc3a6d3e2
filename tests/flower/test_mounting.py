"""`register` beside a `client_fn` or mods, with wrong outputs, and in a simulation."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod
from scipy.special import expit

import fedcredal as fc
from fedcredal.flower import CalibrationMod, calibrate, handlers, protocol, recheck, register
from fedcredal.site.releasing import ReleaseQuestion
from tests.flower.grid import LocalGrid, delivered

pytestmark = pytest.mark.usefixtures("in_process")

STUDY = fc.Study(score="absolute", epsilon=1)
WEIGHTS = ArrayRecord([np.zeros(2)])
DP_MODS = [fixedclipping_mod, adaptiveclipping_mod, LocalDpMod(1, 1, 1, 1e-5)]


def rows(message, context):
    return "a", [0] * 1000, range(1000)


def adds_to_reply(message, context, call_next):
    reply = call_next(message, context)
    reply.content["timing"] = MetricRecord({"seconds": 1})
    return reply


def adds_to_request(message, context, call_next):
    message.content["trace"] = ConfigRecord({"id": 1})
    return call_next(message, context)


def calibrated(app, study=STUDY, config=None):
    return calibrate(LocalGrid([(app, config or {})]), study.replace(sites=["a"]), arrays=WEIGHTS)


@pytest.mark.parametrize("other", [*DP_MODS, adds_to_request])
def test_the_servers_error_names_the_mod_that_then_works(other):
    register(app := ClientApp(mods=[other]), rows, studies=[STUDY])
    with pytest.raises(fc.InputError, match=r"CalibrationMod"):
        calibrated(app)
    assert not fc.Ledger().entries()
    app = ClientApp(mods=[mod := CalibrationMod(), other])
    register(app, rows, studies=[STUDY], mod=mod)
    predictor = calibrated(app)
    assert predictor.releases == (fc.Ledger().entries()[0].release,)


@pytest.mark.parametrize("other", [adds_to_reply, secaggplus_mod])
def test_a_mod_that_lets_queries_through_needs_nothing_more(other):
    register(app := ClientApp(mods=[other]), rows, studies=[STUDY])
    assert calibrated(app).sites == ("a",)


def test_an_app_with_a_client_fn_is_told_of_the_mod_that_then_works():
    def client_fn(context):
        raise LookupError

    with pytest.raises(fc.InputError, match=r"client_fn.*CalibrationMod"):
        register(ClientApp(client_fn), rows, studies=[STUDY])
    app = ClientApp(client_fn, mods=[mod := CalibrationMod(), secaggplus_mod])
    with pytest.raises(fc.InputError, match=r"call `register`.*CalibrationMod"):
        calibrated(app)
    register(app, rows, studies=[STUDY], mod=mod)
    assert calibrated(app).sites == ("a",)
    assert delivered(app, RecordDict(), kind="evaluate").error.reason == "LookupError()"
    with pytest.raises(fc.InputError, match="CalibrationMod"):
        register(app, rows, studies=[STUDY], mod=mod)


def test_training_is_still_clipped_behind_the_mod():
    app = ClientApp(mods=[mod := CalibrationMod(), fixedclipping_mod])
    register(app, rows, studies=[STUDY], mod=mod)
    update = RecordDict({"arrays": ArrayRecord([np.array([30.0, 40.0])])})
    app.train()(lambda message, _: Message(update, reply_to=message))
    content = RecordDict({"arrays": WEIGHTS, "config": ConfigRecord({"clipping_norm": 5.0})})
    [clipped] = delivered(app, content, kind="train").content["arrays"].to_numpy_ndarrays()
    assert clipped == pytest.approx([3, 4])


CLASSES = fc.Study(score="lac", classes=[0, 1, 2], epsilon=2)
PROBA = np.random.default_rng(0).dirichlet([1] * 3, 1000)
ONES = np.ones((1000, 3))


@pytest.mark.parametrize(
    ("study", "outputs", "labels", "cause"),
    [
        (CLASSES, np.log(PROBA), [0] * 1000, '"logits"'),
        (CLASSES, 100 * PROBA, [0] * 1000, "percentages"),
        (CLASSES, expit(4 * PROBA), [0] * 1000, "add up"),  # A sigmoid in place of a softmax.
        (CLASSES, expit(np.log(PROBA)), [0] * 1000, "add up"),
        (CLASSES.replace(classes=[0, 1]), 8 * PROBA[:, 0] - 2, [0] * 1000, '"logits"'),
        (fc.Study(score="recall", classes=[0, 1, 2], epsilon=2), np.log(PROBA), ONES, '"logits"'),
        (fc.Study(score="recall", epsilon=2), list(np.log(PROBA)), list(ONES), '"logits"'),
    ],
)
def test_outputs_that_are_no_probabilities_fail_before_spending(
    study, outputs, labels, cause, caplog
):
    register(app := ClientApp(), lambda *_: ("a", outputs, labels), studies=[study])
    with pytest.raises(fc.InputError, match=r"Nothing was spent.*\(failed\)") as failure:
        calibrated(app, study)
    assert not fc.Ledger().entries()
    assert cause in caplog.text
    assert cause not in str(failure.value)


def test_a_few_rows_that_are_no_probabilities_are_logged_and_answered_for(caplog):
    outputs = np.vstack([-PROBA[:7], PROBA[7:]])
    register(app := ClientApp(), lambda *_: ("a", outputs, PROBA.argmax(axis=1)), studies=[CLASSES])
    assert calibrated(app, CLASSES).sites == ("a",)
    assert "7 of 1000 rows" in caplog.text


def test_a_simulated_node_keeps_to_its_budget_for_one_run_and_leaves_the_ledger(monkeypatch):
    monkeypatch.setattr(handlers, "is_simulated", lambda: True)
    register(app := ClientApp(), rows, studies=[STUDY], ledger=fc.Ledger(budget=2))

    def run():
        state = RecordDict()

        def node(message, context):
            context.state = state
            return app(message, context)

        requests = (
            protocol.Request(ReleaseQuestion(study=STUDY.replace(name=name))) for name in "aabc"
        )
        return [protocol.read_reply(delivered(node, own.content()).content) for own in requests]

    for first, again, second, third in (run(), run()):
        assert isinstance(second, fc.Release)
        assert (again, third) == (first, "over-budget")
    assert not fc.Ledger().path.exists()


@pytest.mark.parametrize("sealed", [False, True])
def test_all_that_simulated_nodes_send_is_marked_and_can_be_used(sealed, monkeypatch, tmp_path):
    monkeypatch.setattr(handlers, "is_simulated", lambda: True)
    keepers = {site: fc.Keeper.create(tmp_path / site) for site in "ab" if sealed}
    study = STUDY.replace(
        guarantee="pooled",
        sites=["a", "b"],
        threshold_range=(1, 2000),
        keepers={site: own.public_key for site, own in keepers.items()} or None,
    )

    def grid(cohort):
        apps = {site: ClientApp() for site in "ab"}
        for site, app in apps.items():
            given = site, [0] * 1000, range(1000)
            keys = {"cohort": cohort, "keeper": keepers.get(site)}
            absent = fc.Ledger(tmp_path / "absent", must_exist=True)
            register(app, lambda *_, given=given: given, studies=[study], ledger=absent, **keys)
        return LocalGrid([(app, {}) for app in apps.values()])

    predictor = calibrate(grid(None), study)
    assert predictor.simulated
    assert "simulated" in predictor.summary()
    answers = recheck(grid("Q2"), predictor, 1)
    assert [own.simulated for own in answers if isinstance(own, fc.Recheck)] == [True, True]
    assert len(fc.monitor(predictor, answers).verdicts) == 1


def test_a_simulated_recheck_of_a_real_predictor_is_refused(monkeypatch):
    register(app := ClientApp(), rows, studies=[STUDY])
    predictor = calibrated(app)
    monkeypatch.setattr(handlers, "is_simulated", lambda: True)
    register(app := ClientApp(), rows, studies=[STUDY], cohort="Q2")
    with pytest.raises(fc.InputError, match="simulated"):
        recheck(LocalGrid([(app, {})]), predictor, 1, arrays=WEIGHTS)


def test_a_node_that_is_set_up_like_a_simulated_one_still_pays():
    register(app := ClientApp(), rows, studies=[STUDY])

    def node(message, context):
        context.run_config = {"simulation": True, "simulated": True}
        context.state[handlers._RECORD] = ConfigRecord({"file": b""})
        return app(message, context)

    assert not calibrated(node, config={"partition-id": 0, "num-partitions": 1}).simulated
    assert len(fc.Ledger().entries()) == 1
