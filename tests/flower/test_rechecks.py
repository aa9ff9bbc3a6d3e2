"""Rechecks of an alert on Flower: with no labels, and those that could tell nothing."""

import numpy as np
import pytest
from flwr.clientapp import ClientApp

import fedcredal as fc
from fedcredal.flower import calibrate, protocol, recheck, register
from tests.flower.grid import LocalGrid

pytestmark = pytest.mark.usefixtures("in_process")

STUDY = fc.Study(
    score="lac",
    classes=[0, 1],
    per_class={1: 0.1},
    class_shares={1: 0.1},
    epsilon=1,
    guarantee="pooled",
    sites=["a", "b"],
)


def patients(site, cohort, rows=3000):
    generator = np.random.default_rng(list(f"{site}{cohort}".encode()))
    risk = generator.beta(0.3, 2.7, rows)
    return risk, (generator.random(rows) < risk).astype(int)


@pytest.fixture(params=["own noise", "keepers"])
def grid(request, tmp_path):
    keepers = {s: fc.Keeper.create(tmp_path / s) for s in "ab" if request.param == "keepers"}
    study = STUDY.replace(keepers={s: own.public_key for s, own in keepers.items()} or None)

    def made(cohort, change=lambda *rows: rows, rows=3000):
        apps = {site: ClientApp() for site in "ab"}
        for site, app in apps.items():
            given = site, *change(*patients(site, cohort, rows))
            keys = {"cohort": cohort, "keeper": keepers.get(site), "ledger": made.ledger}
            register(app, lambda *_, given=given: given, studies=[study], **keys)
        return LocalGrid([(app, {}) for app in apps.values()])

    made.ledger = fc.Ledger(tmp_path / "ledger.sqlite", budget=2)
    made.predictor = calibrate(made("Q0"), study)
    return made


@pytest.mark.parametrize("labels", [None, [None, 1, "pending"] * 1000])
def test_a_dead_alert_is_seen_whatever_state_the_labels_are_in(grid, labels):
    dead = grid("Q1", lambda risk, _: (risk / 1e6, labels))
    result = fc.monitor(grid.predictor, recheck(dead, grid.predictor, 1, labels=False))
    assert result.short == ("all sites",)
    assert result.verdicts[0].coverage is None


def test_sites_with_no_labels_say_so_and_answer_when_they_come(grid):
    waiting = grid("Q1", lambda risk, _: (risk, None))
    with pytest.raises(fc.InputError, match=r"no-labels.*Nothing was spent"):
        recheck(waiting, grid.predictor, 1)
    answers = recheck(waiting, grid.predictor, 1, labels=False)
    answers += recheck(grid("Q1"), grid.predictor, 1)
    verdicts = fc.monitor(grid.predictor, answers).verdicts
    assert [verdict.coverage is None for verdict in verdicts] == [True, False]
    assert grid.ledger.totals("a").cohorts["Q1"].epsilon == 2


@pytest.mark.parametrize("labels", [True, False])
def test_a_pool_that_could_tell_nothing_is_refused_before_anyone_spends(grid, labels):
    replies = []
    for scale in (1, 1e-6):
        few = grid("Q1", lambda risk, own, scale=scale: (risk * scale, own), rows=30)
        with pytest.raises(fc.TooFewRowsError, match="60 rows"):
            recheck(few, grid.predictor, 0.05, labels=labels)
        replies.append(
            [
                protocol.read_reply(reply.content).model_dump(exclude={"opened"})
                for reply in few.seen
            ]
        )
    assert replies[0] == replies[1]
    assert {entry.kind for entry in grid.ledger.entries()} == {"release"}
