"""Nodes that are slow, late or restarted, and messages that are lost, with no network."""

import logging
import threading
import time
from collections import Counter

import numpy as np
import pytest
from flwr.app import Error, Message, RecordDict
from flwr.clientapp import ClientApp

import fedcredal as fc
from fedcredal.flower import calibrate, exchange, handlers, protocol, register, rounds
from fedcredal.site.policy import Code
from fedcredal.site.releasing import ReleaseQuestion
from tests.flower.grid import LocalGrid, delivered
from tests.flower.test_calibration import STUDY, Sites, weights
from tests.flower.test_tallying import Pool

pytestmark = pytest.mark.usefixtures("in_process")

BOTH = STUDY.replace(sites=["a", "b"])


class Counted(Sites):
    def __init__(self, folder):
        self.calls = Counter()
        super().__init__(folder)

    def rows(self, message, context):
        self.calls[context.node_config["site"]] += 1
        return super().rows(message, context)

    def grid(self, *others, **sizes):
        return Grid(super().grid(*others, **sizes).nodes.values())


class Grid(LocalGrid):
    """It counts what each node is sent, and runs `after[n]` once n messages have been handled."""

    def __init__(self, nodes):
        super().__init__(nodes)
        self.sent, self.weights, self.after, self.dead = Counter(), Counter(), {}, set()

    def push_messages(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            self.sent[node] += 1
            self.weights[node] += "arrays" in message.content
            yield from ["never"] if node in self.dead else super().push_messages([message])
            self.after.pop(len(self.seen), lambda: None)()

    def pull_messages(self, numbers):
        return super().pull_messages(number for number in numbers if number != "never")

    def restart(self, node):
        """As after a kill: the old id seems online for a while."""
        self.dead.add(node)
        self.nodes = self.nodes | {node + 100: self.nodes[node]}

        def expire():
            self.nodes = {number: own for number, own in self.nodes.items() if number != node}

        threading.Timer(0.1, expire).start()


def kept_bytes(grid):
    return sum(record.count_bytes() for s in grid.states.values() for record in s.values())


@pytest.fixture
def sites(tmp_path):
    return Counted(tmp_path)


@pytest.mark.parametrize("survey", [False, True])
def test_rows_runs_once_and_the_weights_travel_once_in_a_run_and_in_its_rerun(sites, survey):
    for runs in (1, 2):
        grid = sites.grid(a=3000, b=3000)
        calibrate(grid, BOTH, arrays=weights(1), survey=survey)
        assert (sites.calls, grid.weights) == ({"a": runs, "b": runs}, {100: 1, 101: 1})
        assert kept_bytes(grid) < 1000
    assert sites.spent("a", "b") == [1, 1]


@pytest.mark.slow
def test_a_node_that_takes_135_seconds_is_not_asked_again(sites, monkeypatch):
    grid, said, clock = sites.grid(a=1500, b=1500), [], time.monotonic
    pull, skipped = grid.pull_messages, [0]

    def slow_pull(numbers):
        if skipped[0] == 135:
            return pull(numbers)
        skipped[0] += 1
        return []

    grid.pull_messages = slow_pull
    monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped[0])
    calibrate(grid, BOTH, say=said.append)
    assert (sites.calls, grid.sent) == ({"a": 1, "b": 1}, {100: 2, 101: 2})
    assert sum("Still waiting" in line for line in said) == 4


def test_a_lost_reply_is_asked_for_again_and_rows_does_not_run_again(sites):
    grid = sites.grid(a=1500)

    def lose():
        grid.seen[-1] = Message(Error(4, "unavailable"), reply_to=grid.seen[-1])

    grid.after = {1: lose, 3: lose}
    calibrate(grid, STUDY, arrays=weights(1))
    assert (sites.calls, grid.sent, sites.spent("a")) == ({"a": 1}, {100: 4}, [1])


def test_a_node_that_lost_its_state_gets_the_weights_again(sites):
    grid = sites.grid(a=1500, b=1500)
    grid.after[2] = lambda: grid.states.pop(100)
    calibrate(grid, BOTH, arrays=weights(1))
    assert (sites.calls, grid.weights) == ({"a": 2, "b": 1}, {100: 2, 101: 1})


def test_kept_rows_answer_for_no_other_weights_and_no_other_visit(sites):
    grid = sites.grid(a=1500)
    study = STUDY.replace(model=protocol.model_name(weights(1)))

    def reply(request, group="visit 1"):
        config, state = {"site": "a", "rows": 1500}, grid.states[0]
        sent = delivered(sites.app, request.content(), config, group=group, state=state)
        return protocol.read_reply(sent.content)

    offer = reply(protocol.Request(ReleaseQuestion(study=study), free=True, arrays=weights(1)))
    brief = protocol.Request(ReleaseQuestion(study=study), free=True, arrays_sent=True)
    other = protocol.Request(ReleaseQuestion(study=study.replace(model="other")), arrays_sent=True)
    assert reply(brief) == offer
    assert reply(other) is reply(brief, "later 1") is Code.NO_WEIGHTS


@pytest.mark.parametrize(
    ("run", "side", "calls"), [(1, "upper", 1), (2, "upper", 2), (1, "lower", 2)]
)
def test_kept_rows_answer_in_no_later_run_and_for_no_other_side(run, side, calls):
    study, state, read = fc.Study(score="cqr", epsilon=1, side="upper"), RecordDict(), []

    def rows(message, context):
        read.append(context.run_id)
        return "a", {"upper": np.ones(1000)}, np.zeros(1000)

    register(app := ClientApp(), rows, studies=[study])

    def ask(run, side):
        def node(message, context):
            context.__dict__["run_id"] = run
            return app(message, context)

        question = protocol.Request(ReleaseQuestion(study=study.replace(side=side)), free=True)
        reply = delivered(node, question.content(), group="visit 1", state=state)
        return protocol.read_reply(reply.content)

    assert ask(1, "upper") == protocol.Offer(site="a", rows=1000)
    assert (ask(run, side) is Code.FAILED) == (side == "lower")
    assert len(read) == calls


@pytest.mark.slow
@pytest.mark.parametrize("study", [STUDY, BOTH], ids=["whoever is online", "listed"])
@pytest.mark.parametrize("messages", [1, 2])
def test_a_node_that_restarts_with_a_new_id_is_found_again(sites, study, messages):
    grid = sites.grid(a=1500, b=1500)
    grid.after[messages] = lambda: grid.restart(100)
    assert calibrate(grid, study, arrays=weights(1), timeout=5).sites == ("a", "b")
    assert sites.spent("a", "b") == [1, 1]


def test_a_node_that_restarts_while_another_is_awaited_is_not_taken_for_two(sites):
    grid = sites.grid(a=1500, b=1500)
    late = grid.nodes.pop(101)
    grid.after = {1: lambda: grid.restart(100), 2: lambda: grid.nodes.update({101: late})}
    assert calibrate(grid, BOTH, timeout=5).sites == ("a", "b")


def test_a_keeper_that_restarts_with_a_new_id_still_tallies(tmp_path):
    pool = Pool(tmp_path)
    grid = Grid(pool.grid().nodes.values())
    grid.after[6] = lambda: grid.restart(100)
    assert calibrate(grid, pool.study, timeout=5) == pool.by_files(pool.study)


def test_an_unrelated_node_that_fails_does_not_end_the_wait_for_a_late_site(sites, monkeypatch):
    monkeypatch.setattr(rounds, "LATE_SECONDS", 5)
    grid = sites.grid((ClientApp(), {}), a=1500, b=1500)
    late = grid.nodes.pop(101)
    threading.Timer(0.4, lambda: grid.nodes.update({101: late})).start()
    assert calibrate(grid, BOTH).sites == ("a", "b")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["unreadable", "half uploaded"])
def test_one_bad_reply_in_a_batch_is_blamed_on_its_own_site(sites, monkeypatch, fault):
    monkeypatch.setattr(exchange, "STALL_SECONDS", 0.05)
    grid, said, ended = sites.grid(a=1500, b=1500), [], threading.Event()
    pull = grid.pull_messages

    def faulty_pull(numbers):
        if "3" in numbers:
            ended.wait(0 if fault == "unreadable" else 5)
            raise ValueError(fault)
        return pull(numbers)

    grid.pull_messages = faulty_pull
    with pytest.raises(fc.InputError, match=r"finish: 'b' (sent a malformed|did not answer)"):
        calibrate(grid, BOTH, timeout=0.6, say=said.append)
    ended.set()
    assert "a: answered" in said


def test_sites_may_be_named_by_integers(tmp_path):
    def rows(message, context):
        return context.node_config["partition-id"], np.zeros(1000), range(1000)

    def ledger(context):
        return fc.Ledger(tmp_path / str(context.node_id))

    register(app := ClientApp(), rows, studies=[STUDY], ledger=ledger)
    grid = LocalGrid([(app, {"partition-id": k}) for k in (0, np.int64(1))])
    assert calibrate(grid, STUDY.replace(sites=[0, 1, 2]), without=[2]).sites == ("0", "1")


def test_a_study_that_succeeds_logs_what_was_spent_and_no_refusal(sites, caplog):
    for site in "ab":
        sites.ledger(site).start()
    study = STUDY.replace(sites=["a", "b"], pools={"p": ["a", "b"]}, threshold_range=(2, 8))
    calibrate(grid := sites.grid(a=600, b=30), study)
    assert protocol.read_reply(grid.seen[1].content).code is Code.TOO_FEW_ROWS
    records = [record for record in caplog.records if record.name == "fedcredal.site"]
    text = "\n".join(record.getMessage() for record in records)
    assert {record.levelno for record in records} == {logging.INFO}
    assert (text.count("Spent epsilon = 1"), text.count("Nothing was spent")) == (2, 0)


def test_large_outputs_are_not_kept_and_rows_runs_again(sites, monkeypatch):
    monkeypatch.setattr(handlers, "MOST_NUMBERS", 2000)
    grid, kept = sites.grid(a=1500, b=3000), []
    grid.after[2] = lambda: kept.append(kept_bytes(grid))
    calibrate(grid, BOTH, arrays=weights(1))
    assert 8 * 2 * 1500 < kept[0] < 8 * 2 * 3000
    assert (sites.calls, sites.spent("a", "b")) == ({"a": 1, "b": 2}, [1, 1])


def test_a_refusal_leaves_no_rows_in_the_nodes_state(sites):
    sites.budgets["a"] = 0.5
    with pytest.raises(fc.InputError, match="over-budget"):
        calibrate(grid := sites.grid(a=1500), STUDY, arrays=weights(1))
    assert kept_bytes(grid) < 1000


def test_a_run_ends_at_once_if_rows_fails_at_every_node(monkeypatch):
    monkeypatch.setattr(rounds, "LATE_SECONDS", 30)
    register(app := ClientApp(), lambda *_: 1 / 0, studies=[STUDY])
    started = time.monotonic()
    with pytest.raises(fc.InputError, match=r"every node.*failed"):
        calibrate(LocalGrid([(app, {})] * 2), BOTH, timeout=20)
    assert time.monotonic() < started + 10
