"""Valid tables with the same sizes and people get the same replies, but for the noisy bodies."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.flower.protocol import Request
from fedcredal.flower.responder import Responder
from fedcredal.site.frames import checked_rows
from fedcredal.site.policy import Policy
from tests.steps import question_of

SIZE, HUGE = 1200, 1e50
STUDY = fc.Study(score="absolute", epsilon=2, guarantee="coverage", prediction_range=(0, 100))
NOISY = {"body", "counts", "missed", "covered"}


def shaped(points, reach):
    return {"shape": {"prediction": points, "centre": points, "below": reach, "above": reach}}


FLAT = shaped([0.0], [HUGE])
WINDOWS = [shaped([x - 1e-6, x, x + 9, x + 9 + 1e-6], [HUGE, 1, 1, HUGE]) for x in (50.0, 200.0)]
VARIANTS = [
    *({}, {"name": "b"}, {"name": "c", "epsilon": 1}, {"epsilon": 0.01}, {"surveyed": ["a"]}),
    *(FLAT, *WINDOWS, shaped([0.0], [1e-50]), shaped([0.0], [1e-50]) | {"side": "upper"}),
    *({"prediction_range": ends} for ends in ((1e-9, 2e-9), (-1e20, 1e20))),
    {"guarantee": "pooled", "sites": {"a": SIZE, "b": 9000}, "threshold_range": (1e-9, 1e9)},
    {"contour": "evalue", "cap": 10, "mean_loss": 0.1, "guarantee": "superset"},
]
TABLES = {
    "smooth": lambda x, noise: (100 * x, 100 * x + 5 * noise),
    "far": lambda x, noise: (200 + 9 * x, 200 + noise),
    "constant": lambda x, noise: (0 * x, 0 * x),
    "coarse": lambda x, noise: (x.round(), np.sign(noise)),
    # Scores overflow in a few rows. With many more, the preview finds the table not valid.
    "extreme": lambda x, noise: (1.7e308 * (x < 0.08), -1.7e308 * (x < 0.08) + noise),
}
STEPS = st.tuples(
    st.sampled_from(["release", "release", "survey", "recheck"]),
    st.sampled_from(VARIANTS),
    st.sampled_from([None, "Q1", "Q2"]),
    st.booleans(),
)


def replies(kind, identified, budget, steps):
    """The site restarts for each request. Half of a cohort's people were in the one before."""
    study, found = STUDY.replace(unit="person" if identified else "row"), []
    policy = Policy([study.replace(guarantee="superset")])
    with tempfile.TemporaryDirectory() as folder:
        for task, changes, cohort, question in steps:
            k = [None, "Q1", "Q2"].index(cohort)
            generator = np.random.default_rng(k)
            x, labels = TABLES[kind](generator.random(SIZE), generator.normal(size=SIZE))
            more = {"person": np.arange(SIZE) + k * SIZE // 2} if identified else {}
            asked = study.replace(**changes)
            rows = checked_rows(study, x, labels, **more)
            ledger = fc.Ledger(Path(folder, "ledger"), budget)
            site = Responder("a", lambda _, rows=rows: rows, policy, ledger, cohort)
            reply = site(Request.read(Request(question_of(task, asked), question).content()))
            found.append(reply if isinstance(reply, str) else reply.model_dump(exclude=NOISY))
    return found


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(list(TABLES)), min_size=2, max_size=2, unique=True),
    st.booleans(),
    st.sampled_from([None, 3, 6]),
    st.lists(STEPS, min_size=2, max_size=7),
)
@example(
    ["smooth", "far"],
    False,
    None,
    [("release", FLAT, "Q1", False), ("release", WINDOWS[0], "Q2", True)],
)
def test_no_reply_depends_on_what_the_rows_hold(kinds, identified, budget, steps):
    one, other = (replies(kind, identified, budget, steps) for kind in kinds)
    assert one == other
