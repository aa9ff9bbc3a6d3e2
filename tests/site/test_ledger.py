import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.site.answering import answer
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion

ROWS = 2000
LABELS = np.random.default_rng(0).normal(size=ROWS)
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")


def study(epsilon=1.0, **keys):
    return fc.Study(score="absolute", epsilon=epsilon, **keys)


def release(settings, ledger, labels=LABELS, site="north", **keys):
    return fc.release(settings, np.zeros(len(labels)), labels, site=site, ledger=ledger, **keys)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.sqlite"


def test_python_uses_no_ledger_unless_given_one():
    release(study(), None)
    assert not fc.Ledger().path.exists()


def test_a_server_gets_the_same_answer_whatever_the_table_has_become(path):
    first = release(study(), fc.Ledger(path))
    query = ReleaseQuestion(study=study()).at(" north", from_operator=False)
    for labels in (LABELS[::-1], LABELS + 1, LABELS[:3]):
        again = answer(query, checked_rows(study(), 0 * labels, labels), fc.Ledger(path))
        assert (again.document, again.stored) == (first, True)
    assert fc.Ledger(path).stored(study(), "north") == first
    assert len(fc.Ledger(path).entries()) == 1
    with pytest.raises(fc.BudgetError, match="changed"):
        release(study(), fc.Ledger(path), LABELS + 1)


def test_moving_a_row_to_another_person_is_a_change_and_renaming_people_is_not(path):
    settings, person = study(unit="person"), np.arange(ROWS) // 2
    first = release(settings, fc.Ledger(path), person=person)
    assert release(settings, fc.Ledger(path), LABELS[::-1], person=7 - person[::-1]) == first
    with pytest.raises(fc.BudgetError):
        release(settings, fc.Ledger(path), person=np.roll(person, 1))


@pytest.mark.parametrize("keys", [{"epsilon": 4.01}, {"delta": 2e-5}])
def test_with_no_budget_the_one_release_is_limited(path, keys):
    with pytest.raises(fc.BudgetError, match="one release"):
        release(study(**keys), fc.Ledger(path))
    release(study(4, delta=1e-5), fc.Ledger(path))


def test_a_budget_counts_all_earlier_releases_and_is_not_remembered(path):
    release(study(name="1"), fc.Ledger(path))
    with pytest.raises(fc.BudgetError):
        release(study(name="2"), fc.Ledger(path, 1.5))
    release(study(name="2"), fc.Ledger(path, 10))
    with pytest.raises(fc.BudgetError):
        release(study(name="3"), fc.Ledger(path))


def test_delta_is_debited_exactly(path):
    cost = Decimal(str(release(study(name="0"), fc.Ledger(path)).delta))
    ledger = fc.Ledger(path, (100, 3 * cost))
    release(study(name="1"), ledger)
    release(study(name="2"), ledger)
    with pytest.raises(fc.BudgetError):
        release(study(8, delta=1e-30), ledger)
    assert release(study(guarantee="coverage"), ledger).delta == 0


def test_another_name_does_not_get_the_same_rows_a_new_budget(path):
    release(study(), fc.Ledger(path))
    release(study(), fc.Ledger(path), LABELS + 1, site="south")
    for labels, site in ((LABELS, "alias"), (LABELS + 2, "NORTH")):
        with pytest.raises(fc.BudgetError, match="'north'"):
            release(study(), fc.Ledger(path), labels, site)
    release(study(), fc.Ledger(path, 2), site="alias")
    with pytest.raises(fc.BudgetError):
        release(study(name="next"), fc.Ledger(path, 2), LABELS + 3, site="alias")


@pytest.mark.parametrize("budget", [0, -1, "nan", "inf", "lots", "", "0,5", "1,2,3", (1, -1), True])
def test_a_senseless_budget_is_refused(budget):
    with pytest.raises(fc.InputError, match="budget"):
        fc.Ledger(budget=budget)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 5", "newer"), ("PRAGMA application_id = 1", "not a fedcredal ledger")],
)
def test_a_newer_or_foreign_database_is_left_alone(path, statement, cause):
    release(study(), fc.Ledger(path))
    with closing(sqlite3.connect(path)) as database:
        database.execute(statement)
    before = path.read_bytes()
    with pytest.raises(fc.InputError, match=cause):
        release(study(name="next"), fc.Ledger(path, 9))
    assert path.read_bytes() == before


def test_a_damaged_ledger_is_not_taken_for_an_empty_one(path):
    release(study(), fc.Ledger(path))
    os.truncate(path, 5000)
    with pytest.raises(fc.InputError, match="cannot use the ledger"):
        release(study(), fc.Ledger(path))


def test_a_disk_with_no_hard_links_is_named_as_the_cause(path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(fc.InputError, match="links"):
        release(study(), fc.Ledger(path))
    assert not list(path.parent.iterdir())


def in_children(path, studies, before):
    """Run each release in its own process. Returns those that got out, and the exit codes."""
    sent = FORK.SimpleQueue()

    def attempt(settings):
        before()
        try:
            text = release(settings, fc.Ledger(path, 3)).to_json()
        except fc.InputError:
            os._exit(1)
        sent.put(text)

    release(studies[0], None)  # Imports and tuning happen once, in the parent.
    children = [FORK.Process(target=attempt, args=(each,)) for each in studies]
    for child in children:
        child.start()
    for child in children:
        child.join()
    texts = list(iter(lambda: None if sent.empty() else sent.get(), None))
    return texts, [child.exitcode for child in children]


def recorded(path):
    return [entry.release_json for entry in fc.Ledger(path).entries()]


@pytest.mark.slow
def test_concurrent_runs_cannot_overspend(path):
    sent, _ = in_children(path, [study(name=str(k)) for k in range(8)], FORK.Barrier(8).wait)
    assert len(sent) == 3
    assert sorted(sent) == sorted(recorded(path))


@pytest.mark.slow
def test_concurrent_runs_of_one_study_all_get_one_release(path):
    sent, _ = in_children(path, [study()] * 8, FORK.Barrier(8).wait)
    assert sent == recorded(path) * 8


def kill_at_statement(number):
    """Die just after this many calls into SQLite."""
    calls = itertools.count()

    def watch(frame, event, function):
        database = isinstance(getattr(function, "__self__", None), sqlite3.Connection)
        if event == "c_return" and database and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


def fill_disk_at(size, *, fatal):
    """Writes past `size` bytes fail; or kill the process, in the middle of a commit."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize(
    "fault",
    [
        kill_at_statement,
        lambda step: fill_disk_at(3000 * step, fatal=True),
        lambda step: fill_disk_at(3000 * step, fatal=False),
    ],
    ids=["killed", "killed while writing", "full disk"],
)
@pytest.mark.slow
def test_after_a_fault_at_any_point_nothing_is_lost_or_unpaid(tmp_path, fault, earlier):
    for step in itertools.count():
        path = tmp_path / str(step)
        kept = [release(study(name="earlier"), fc.Ledger(path)).to_json() for _ in range(earlier)]
        sent, (status,) = in_children(path, [study()], lambda step=step: fault(step))
        found = recorded(path)
        assert found[:earlier] == kept
        assert set(sent) <= set(found)
        again = release(study(), fc.Ledger(path, 3)).to_json()
        assert recorded(path) == [*kept, again]
        assert found[earlier:] in ([], [again])
        if status == 0:
            break
    assert step > 3
