"""What a site replies, through its ClientApp, with no network."""

import time

import polars as pl
import pytest
from fedcredal.flower.client_app import client_app
from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict

import fedcredal as fc
from fedcredal.flower import protocol, site
from fedcredal.flower.deploy.site_file import SiteFile
from fedcredal.flower.protocol import Code
from fedcredal.flower.site import Site
from tests.flower.consortium import CLASSES, MARKER, STUDY, write_table


@pytest.fixture(autouse=True)
def short_ticks(monkeypatch):
    monkeypatch.setattr(site, "_TICK_SECONDS", 0.001)


@pytest.fixture
def file(idle):
    return SiteFile.load(idle.root / "north")


def started(file, **changes):
    running = Site(file.model_copy(update=changes))
    running.check()
    return client_app(lambda _: running)


def send(app, content, node_config=None):
    metadata = Metadata(1, "id", 1, 2, "", "", time.time(), 600.0, protocol.QUERY)
    context = Context(1, 2, node_config or {}, RecordDict(), {})
    return protocol.read_reply(app(Message(content, metadata=metadata), context).content)


def ask(app, study, name="north", **keys):
    return send(app, protocol.request(study, name), **keys)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"private": False}, Code.NOT_PRIVATE),
        ({"epsilon": 3.5}, Code.OVER_BUDGET),
        ({"delta": 0.001}, Code.OVER_BUDGET),
        ({"epsilon": 0.05}, Code.TOO_FEW_ROWS),
        ({"sites": ["south"]}, Code.NOT_OFFERED),
        ({"model": "another"}, Code.NOT_OFFERED),
        ({"unit": "person"}, Code.NOT_OFFERED),
        ({"score": "custom:os.system"}, Code.NOT_OFFERED),
        ({"score": "absolute", "classes": None}, Code.NOT_OFFERED),
    ],
)
def test_a_study_outside_the_sites_policy_gets_its_code_and_costs_nothing(
    idle, file, changes, code
):
    assert ask(started(file), STUDY.replace(**changes)) is code
    assert not idle.ledger("north").entries()


def test_leaving_out_a_class_does_not_tell_the_server_whether_any_row_has_it(file):
    study, replies = STUDY.replace(classes=CLASSES[:2]), []
    rows = pl.DataFrame({"flu": [0.5] * 1000, "cold": 0.5, "covid": 0.0, "label": "flu"})
    for last in ("flu", "covid"):
        rows[-1, "label"] = last
        rows.write_csv(file.table)
        replies.append(ask(started(file), study))
    assert replies == [Code.NOT_OFFERED] * 2


def test_a_site_answers_in_its_own_name_only(file):
    assert ask(started(file), STUDY, "south") is Code.OTHER_SITE


def test_without_variants_only_the_listed_studies_are_answered(file):
    app = started(file, variants=False)
    assert ask(app, STUDY.replace(alpha=0.2)) is Code.NOT_OFFERED
    assert ask(app, STUDY).study == STUDY.fingerprint


@pytest.mark.parametrize(
    "changes",
    [{"seed": 0}, {"table": "other.csv"}, {"study": "{"}, {"study": "[]"}, {"study": 1}],
)
def test_a_request_with_anything_but_a_study_and_a_name_is_refused(idle, file, changes):
    [(name, record)] = protocol.request(STUDY, "north").items()
    content = RecordDict({name: ConfigRecord({**record, **changes})})
    assert send(started(file), content) is Code.BAD_REQUEST
    assert not idle.ledger("north").entries()


@pytest.mark.parametrize("rows", [20, 1000, 5000])
def test_the_stored_release_is_sent_whatever_the_table_holds_after_a_restart(file, rows):
    first = ask(started(file), STUDY)
    write_table(file.table, rows, seed=99)
    assert "the table has changed" in Site(file).check()[1]
    assert ask(started(file), STUDY) == first
    assert first.rows == 1000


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


def test_a_failure_is_a_code_for_the_server_and_text_for_the_operator(caplog):
    def step(study, name):
        raise RuntimeError(MARKER)

    assert ask(client_app(lambda _: step), STUDY) is Code.FAILED
    assert MARKER in caplog.text


@pytest.mark.parametrize(("work", "wait"), [(0.25, 0.75), (0.5, 0.5), (2.75, 0.25)])
def test_a_reply_is_held_back_to_a_whole_tick(file, monkeypatch, work, wait):
    class Clock:
        monotonic = iter([10.0, 10.0 + work]).__next__
        sleep = (waits := []).append

    monkeypatch.setattr(site, "_TICK_SECONDS", 1.0)
    monkeypatch.setattr(site, "time", Clock)
    Site(file)(STUDY, "north")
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
    with pytest.raises(fc.InputError, match="must name a Python file"):
        started(file)
    (scorer := idle.root / "scorer.py").write_text(f"scorer = {source}")
    assert ask(started(file, scorer=scorer), study).study == study.fingerprint
