"""As in test_non_interference.py, for tags, masks, several targets, times, ratios and losses."""

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.flower.protocol import Request
from fedcredal.flower.responder import Responder
from fedcredal.site.frames import checked_rows
from fedcredal.site.policy import Policy
from tests.steps import question_of

SIZE, NOISY = 600, {"body", "counts", "missed", "covered", "undetermined"}
TASKS = {
    "tags": ({"score": "recall", "classes": ["a", "b"]}, (2,)),
    "logits": ({"score": "recall", "classes": ["a", "b"], "outputs": "logits"}, (2,)),
    "masks": ({"score": "recall"}, (2, 2)),
    "targets": ({"score": "absolute", "targets": {"a": 1, "b": 2}}, (2,)),
    "times": ({"score": "absolute", "horizon": 5}, ()),
    "ratio": ({"score": "ratio"}, ()),
    "loss": ({"score": "loss:gap"}, ()),
}
VARIANTS = [
    *({}, {"name": "b", "epsilon": 0.01}, {"alpha": 0.5}, {"confidence": 0.9}),
    *({"side": "lower"}, {"side": "upper"}, {"labelled_share": 0.01}),
    {"guarantee": "pooled", "sites": {"a": SIZE, "b": 9000}, "threshold_range": (0.1, 0.9)},
]


def gap(outputs, labels, thresholds):
    """It never falls for a label of 1."""
    return np.maximum(labels, np.clip(outputs[:, 0] - thresholds, 0, 1))


def table(task, share, seed):
    """This `share` of the labels are 1, and of the times are censored."""
    generator, shape = np.random.default_rng(seed), (SIZE, *TASKS[task][1])
    outputs, ones = generator.uniform(0.01, 1, shape), generator.random(shape) < share
    more = {"censored": ones} if task == "times" else {}
    return outputs - (task == "logits"), ones + 1.0 * (task == "ratio"), more


def reply_to(study, asked, rows, ledger, *, task="release", cohort=None):
    scorer = gap if study.scoring.needs_scorer else None
    site = Responder("a", lambda _: rows, Policy([study]), ledger, cohort, scorer)
    reply = site(Request.read(Request(question_of(task, asked), False).content()))
    return reply if isinstance(reply, str) else reply.model_dump(exclude=NOISY)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_but_for_the_preview_no_reply_depends_on_what_the_cases_hold(task, tmp_path, monkeypatch):
    monkeypatch.setattr("fedcredal.flower.responder.preview", lambda *_: None)
    study = fc.Study(epsilon=4, guarantee="coverage", **TASKS[task][0])

    def replies(share):
        ledger = fc.Ledger(tmp_path / str(share), 100)
        for k, (kind, changes) in enumerate([*(("release", v) for v in VARIANTS), ("recheck", {})]):
            try:
                asked = study.replace(**changes)
            except fc.InputError:
                continue
            outputs, labels, more = table(task, share, k)
            rows = checked_rows(study, outputs, labels, **more)
            yield reply_to(study, asked, rows, ledger, task=kind, cohort=f"Q{k}")

    first = list(replies(0.0))
    assert isinstance(first[0], dict)
    assert first == list(replies(0.6))


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, labels, thresholds: 1.0 * (outputs[:, 0] > thresholds[0]),
        lambda outputs, labels, thresholds: 1.0 * (outputs[:, 0] / outputs.mean() > thresholds),
    ],
)
def test_a_loss_that_reads_other_rows_gives_no_scores(loss):
    study = fc.Study(score="loss:gap", epsilon=4, guarantee="coverage")
    rows = checked_rows(study, np.arange(1.0, SIZE + 1), np.zeros(SIZE))
    with pytest.raises(fc.InputError, match="its own row"):
        rows.sample(study, loss)


@pytest.mark.parametrize("score", ["lac", "recall"])
def test_a_server_cannot_have_logits_checked_as_probabilities(score, tmp_path):
    study = fc.Study(score=score, classes=[0, 1], epsilon=4, outputs="logits")
    rows = checked_rows(
        study, np.ones((SIZE, 2)), np.ones((SIZE, 2) if score == "recall" else SIZE)
    )
    asked = fc.Study(score=score, classes=[0, 1], epsilon=4)
    assert reply_to(study, asked, rows, fc.Ledger(tmp_path / "ledger")) == "not-offered"
