"""What a site replies, through its ClientApp, with no network."""

import json

import numpy as np
import polars as pl
import pytest
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

import fedcredal as fc
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.data.names import Columns
from fedcredal.flower import handlers, protocol, site
from fedcredal.flower.deploy.site_file import SiteFile
from fedcredal.flower.protocol import Request
from fedcredal.flower.site import DeployedSite, client_app
from fedcredal.site.policy import Code
from fedcredal.site.releasing import ReleaseQuestion
from tests.flower.consortium import CLASSES, STUDY, command, write_table
from tests.flower.grid import delivered

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def file(idle):
    return SiteFile.load(idle.root / "north")


def started(file, **changes):
    running = DeployedSite(file.model_copy(update=changes))
    running.check()
    return client_app(running)


def send(app, content, node_config=None):
    return protocol.read_reply(delivered(app, content, node_config).content)


def ask(app, study, **keys):
    return send(app, Request(ReleaseQuestion(study=study)).content(), **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"private": False}, Code.NOT_PRIVATE),
        ({"epsilon": 2}, Code.NOT_OFFERED),
        ({"site_epsilon": {"north": 2}}, Code.NOT_OFFERED),
        ({"delta": 1e-5}, Code.NOT_OFFERED),
        ({"epsilon": 0.05}, Code.TOO_FEW_ROWS),
        ({"sites": ["south"]}, Code.NOT_OFFERED),
        ({"model": "another"}, Code.OTHER_MODEL),
        ({"unit": "person"}, Code.NOT_OFFERED),
        ({"score": "custom:os.system"}, Code.NOT_OFFERED),
        ({"score": "absolute", "classes": None}, Code.NOT_OFFERED),
    ],
)
def test_a_study_outside_the_sites_policy_gets_its_code_and_costs_nothing(
    idle, file, changes, code
):
    app, study = started(file), STUDY.replace(**changes)
    assert send(app, Request(ReleaseQuestion(study=study), free=True).content()).code is code
    assert ask(app, study) is code
    assert not idle.ledger("north").entries()


def test_leaving_out_a_class_does_not_tell_the_server_whether_any_row_has_it(file):
    study, replies = STUDY.replace(classes=CLASSES[:2]), []
    rows = pl.DataFrame({"flu": [0.5] * 1000, "cold": 0.5, "covid": 0.0, "label": "flu"})
    for last in ("flu", "covid"):
        rows[-1, "label"] = last
        rows.write_csv(file.table)
        replies.append(ask(started(file), study))
    assert replies == [Code.NOT_OFFERED] * 2


def test_variants_are_answered_until_the_budget_is_spent(file):
    app = started(file)
    replies = [ask(app, STUDY.replace(name=name)) for name in "abcd"]
    assert [reply is Code.OVER_BUDGET for reply in replies] == [False, False, False, True]


@pytest.mark.parametrize("fate", ["renamed", "emptied", "replaced"])
def test_a_site_is_tied_to_its_ledger_while_it_runs_and_when_it_starts(file, fate):
    app = started(file)
    assert ask(app, STUDY).rows == 1000
    kept = file.ledger.rename(file.ledger.with_name("kept"))
    if fate == "emptied":
        file.ledger.touch()
    elif fate == "replaced":
        fc.Ledger(file.ledger).start()
    assert isinstance(ask(app, STUDY.replace(name="more")), Code)
    with pytest.raises(fc.InputError, match="ledger"):
        started(file)
    assert file.ledger.exists() == (fate != "renamed")
    kept.replace(file.ledger)
    assert ask(app, STUDY.replace(name="more")).rows == 1000


def test_a_new_key_leaves_the_ledger_as_it_is(idle, file):
    first, key = ask(started(file), STUDY), file.key.read_bytes()
    assert command("site", "rekey", idle.root / "north") == 0
    assert file.key.read_bytes() != key
    assert command("site", "check", idle.root / "north") == 0
    assert ask(started(SiteFile.load(idle.root / "north")), STUDY) == first


def test_a_site_that_names_its_model_refuses_a_study_for_another(file):
    STUDY.replace(model="old").save(file.studies[0])
    assert ask(started(file, model="new"), STUDY.replace(model="old")) is Code.OTHER_MODEL


def test_a_new_cohort_has_a_budget_of_its_own_unless_it_repeats_the_table(file):
    one = file.budget.model_copy(update={"epsilon": 1.0})
    first = ask(started(file, budget=one), STUDY)
    with pytest.raises(fc.BudgetError, match="cohort"):
        started(file, budget=one, cohort="Q2")
    write_table(file.table, seed=99)
    second = ask(started(file, budget=one, cohort="Q2"), STUDY)
    assert (first.cohort, second.cohort) == (None, "Q2")


def test_a_site_with_a_table_takes_no_weights(file):
    arrays = ArrayRecord()
    request = Request(
        ReleaseQuestion(study=STUDY.replace(model=protocol.model_name(arrays))), arrays=arrays
    )
    assert send(started(file), request.content()) is Code.OTHER_MODEL


def test_without_variants_only_the_listed_studies_are_answered(file):
    app = started(file, variants=False)
    assert ask(app, STUDY.replace(alpha=0.2)) is Code.NOT_OFFERED
    assert ask(app, STUDY).study == STUDY.fingerprint


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"seed": 0},
        {"table": "other.csv"},
        {"release": "{"},
        {"release": "[]"},
        {"release": 1},
        *(
            {"release": json.dumps({"study": STUDY.keys_set(), key: "x"})}
            for key in ("site", "cohort", "_to", "hold_back")
        ),
    ],
)
def test_a_request_with_anything_but_a_task_and_a_study_is_refused(idle, file, changes):
    [(name, record)] = Request(ReleaseQuestion(study=STUDY)).content().items()
    content = RecordDict({name: ConfigRecord({**record, **changes})})
    assert send(started(file), content) is Code.BAD_REQUEST
    assert not idle.ledger("north").entries()


@pytest.mark.parametrize("rows", [20, 1000, 5000])
def test_the_stored_release_is_sent_whatever_the_table_holds_after_a_restart(file, rows):
    first = ask(started(file), STUDY)
    write_table(file.table, rows, seed=99)
    assert "the table has changed" in " ".join(DeployedSite(file).check())
    assert ask(started(file), STUDY) == first
    assert first.rows == 1000


def test_a_site_with_one_invalid_row_in_its_table_does_not_start(file):
    rows = pl.read_csv(file.table)
    rows[-1, "flu"] = 7.0
    rows.write_csv(file.table)
    with pytest.raises(fc.InputError, match="probabilit"):
        started(file)


def test_a_site_remembers_which_column_names_people(file):
    STUDY.replace(unit="person").save(file.studies[0])
    pl.read_csv(file.table).with_columns(urn=np.arange(1000)).write_csv(file.table)
    named = started(file, columns=Columns(person="urn"))
    assert ask(named, STUDY.replace(unit="person")).rows == 1000
    assert ask(started(file), STUDY.replace(unit="person", name="again")).rows == 1000


def test_a_running_site_never_reads_its_table_again(file):
    app = started(file)
    file.table.write_text("broken")
    assert ask(app, STUDY).rows == 1000


def test_under_a_stock_supernode_a_stored_release_needs_no_table(idle, file):
    config = {"site-file": str(idle.root / "north")}
    first = ask(site.app, STUDY, node_config=config)
    file.table.unlink()
    assert ask(site.app, STUDY, node_config=config) == first
    assert first.rows == 1000


@pytest.mark.slow
@pytest.mark.parametrize(("work", "wait"), [(0.25, 0.75), (0.5, 0.5), (2.75, 0.25)])
def test_a_reply_is_held_back_to_a_whole_tick(file, monkeypatch, work, wait):
    class Clock:
        monotonic = iter([10.0, 10.0 + work]).__next__
        sleep = (waits := []).append

    monkeypatch.setattr(handlers, "TICK_SECONDS", 1.0)
    monkeypatch.setattr(handlers, "time", Clock)
    ask(started(file), STUDY)
    assert Clock.waits == [wait]


@pytest.mark.parametrize(
    ("study", "source"),
    [
        (STUDY.replace(score="custom:mine"), "lambda p, y: -p[range(len(y)), y]"),
        (
            fc.Study(
                score="prototype", features=CLASSES, embedding="e", dimension=1, radius=1, epsilon=3
            ),
            "lambda points: points[:, :1]",
        ),
    ],
)
def test_a_function_of_the_users_own_comes_from_the_site_file(idle, file, study, source):
    study.save(file.studies[0])
    with pytest.raises(fc.InputError, match="scorer"):
        started(file)
    (scorer := idle.root / "scorer.py").write_text(f"scorer = {source}")
    assert ask(started(file, scorer=scorer), study).study == study.fingerprint


def test_a_site_whose_table_has_no_labels_answers_only_a_recheck_with_none(file):
    study = STUDY.replace(per_class={"flu": 0.1}, class_shares={"flu": 0.3})
    study.save(file.studies[0])
    pl.read_csv(file.table).drop("label").write_csv(file.table)
    app = started(file, cohort="Q2")

    def recheck(labelled):
        question = RecheckQuestion(study=study, thresholds=[0.5], epsilon=0.5, labelled=labelled)
        return send(app, Request(question).content())

    assert ask(app, study) is recheck(True) is Code.NO_LABELS
    assert recheck(False).form == "flagged"


def test_a_site_does_not_start_with_a_table_that_fails_the_preview(file):
    running = DeployedSite(file)
    assert any(line.startswith("Preview") for line in running.check())
    rows = running.rows(running.policy.studies[0])
    rows.labels[:] = rows.outputs.argmin(axis=1)
    with pytest.raises(fc.InputError, match="ignoring the model"):
        running.check()
