"""The words follow the evidence, in the terminal and on the page."""

import json
from dataclasses import replace

import numpy as np
import pytest
import typer

import fedcredal as fc
from fedcredal.assess.course import Verdict
from fedcredal.assess.monitor import Monitoring
from fedcredal.cli.monitoring import show
from fedcredal.present import report
from fedcredal.server.scorecard import Rate
from tests.present.test_pages import text_of
from tests.steps import seeded_release

ALERT = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "class_shares": {"ill": 0.5}}
STUDY = fc.Study(score="lac", epsilon=2, **ALERT)
SOUND = Verdict(
    "north",
    False,
    "ill",
    "Q1",
    None,
    3000,
    0.9,
    0.91,
    (0.88, 0.94),
    0.5,
    flagged=Rate(0.18, 0.17, 0.19),
)
BELOW = replace(SOUND, coverage=0.51, interval=(0.28, 0.74))
SHIFTED = replace(SOUND, shifted="fallen", usual_flagged=Rate(0.28, 0.27, 0.29))
CHANGED = Monitoring((SHIFTED,), (), changed=("north",))
SHORT = replace(CHANGED, verdicts=(replace(BELOW, short=True),))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "state", "facts"),
    [
        (Monitoring((SOUND,), ()), "fine", ["91.0%", "90%"]),
        (Monitoring((BELOW, replace(SOUND, cohort="Q2")), ()), "fine", ["91.0%"]),
        (Monitoring((BELOW,), ()), "below", ["north", "51.0%", "90%"]),
        (
            Monitoring(
                (
                    SOUND,
                    Verdict("north", False, None, "Q2", None, 3000, 0.9, flagged=SOUND.flagged),
                ),
                (),
            ),
            "unclear",
            ["Q2", "18.0%"],
        ),
        (CHANGED, "changed", ["north", "18.0%", "28.0%"]),
        (SHORT, "short", ["north", "51.0%", "90%"]),
        (Monitoring((SOUND,), (), absent=("far clinic",)), "unclear", ["far clinic"]),
    ],
)
def test_the_evidence_comes_before_the_promise(monkeypatch, result, state, facts):
    rows = np.linspace(0.1, 0.9, 4000), np.resize(["well", "ill"], 4000)
    predictor = fc.aggregate(STUDY, [seeded_release(STUDY, *rows, "north")])
    monkeypatch.setattr(report, "monitor", lambda *_: result)
    page = fc.report(predictor, [None])
    assert page.partition('<div class="answer')[2].startswith(f' {state}"')
    lead, summary = text_of(page).partition("flags at least")[0], result.summary()
    assert summary.startswith(state.upper())
    assert all(fact in lead and fact in summary for fact in facts)


@pytest.mark.parametrize(("result", "code"), [(CHANGED, 6), (SHORT, 5)])
def test_a_changed_member_exits_with_6_unless_one_is_short(capsys, result, code):
    with pytest.raises(typer.Exit) as stop:
        show(result, STUDY, as_json=True)
    assert stop.value.exit_code == code
    assert json.loads(capsys.readouterr().out)["changed"] == ["north"]


@pytest.mark.parametrize("names", [(), ("k1", "k2")])
def test_keepers_are_advised_only_to_a_study_that_has_none(capsys, tmp_path, names):
    keys = (
        {"keepers": {name: fc.Keeper.create(tmp_path / name).public_key for name in names}}
        if names
        else {}
    )
    study = fc.Study(score="lac", epsilon=2, guarantee="pooled", **ALERT, **keys)
    result = Monitoring((replace(SOUND, pooled=True, unclear=True),), (), unclear=("north",))
    with pytest.raises(typer.Exit):
        show(result, study, as_json=False)
    assert ("keepers" in capsys.readouterr().out) == (not names)
