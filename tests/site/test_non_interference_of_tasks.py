"""As in test_non_interference.py, for tags, masks, several targets, times, ratios and losses."""

from itertools import product

import numpy as np
import pytest
from fedcredal.site.unsound_outputs import tolerant_scorer
from flwr.app import ArrayRecord
from scipy.special import expit, softmax

import fedcredal as fc
from fedcredal.flower.protocol import RecheckQuestion, Request, model_name
from fedcredal.flower.responder import Responder
from fedcredal.server.rule import Rule
from fedcredal.site.policy import Policy
from fedcredal.site.rows import checked_rows

SIZE, NOISY = 600, {"body", "counts", "missed", "covered"}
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
    arrays, scorer = None, gap if study.scoring.needs_scorer else None
    if rows.broken is not None:
        arrays, scorer = ArrayRecord([np.ones(1)]), scorer and tolerant_scorer(scorer)
        asked = asked.replace(model=model_name(arrays))
    recheck = RecheckQuestion(Rule(asked, np.ones(1)), 1.0) if task == "recheck" else None
    site = Responder("a", lambda _: rows, Policy([study]), ledger, cohort, scorer)
    reply = site(Request.read(Request(task, asked, False, recheck, arrays).content()))
    return reply if isinstance(reply, str) else reply.model_dump(exclude=NOISY)


@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_no_reply_depends_on_what_the_cases_hold(task, steered, tmp_path):
    study = fc.Study(epsilon=4, guarantee="coverage", **TASKS[task][0])

    def replies(share):
        ledger = fc.Ledger(tmp_path / str(share), 100)
        for k, (kind, changes) in enumerate([*(("release", v) for v in VARIANTS), ("recheck", {})]):
            try:
                asked = study.replace(**changes)
            except fc.InputError:
                continue
            outputs, labels, more = table(task, share, k)
            if steered and share:
                # No weights make a sigmoid negative.
                sign = 1 if task in ("tags", "masks") else -1
                outputs = np.where(outputs > 0.5, np.nan if k % 2 else np.inf, sign * outputs)
            rows = checked_rows(study, outputs, labels, **more, tolerant=steered)
            yield reply_to(study, asked, rows, ledger, task=kind, cohort=f"Q{k}")

    first = list(replies(0.0))
    assert isinstance(first[0], dict)
    assert first == list(replies(0.6))


@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, labels, thresholds: 1.0 * (outputs[:, 0] > thresholds[0]),
        lambda outputs, labels, thresholds: 1.0 * (outputs[:, 0] / outputs.mean() > thresholds),
    ],
)
def test_a_loss_that_reads_other_rows_gives_no_scores(loss, steered):
    study = fc.Study(score="loss:gap", epsilon=4, guarantee="coverage")
    rows = checked_rows(study, np.arange(1.0, SIZE + 1), np.zeros(SIZE), tolerant=steered)
    with pytest.raises(fc.InputError, match="its own row"):
        rows.sample(study, loss)


def plain_softmax(logits):
    powers = np.exp(logits.astype(np.float32))
    return powers / powers.sum(axis=1, keepdims=True)


CLASSES = {"score": "lac", "classes": [0, 1, 2]}
MODELS = {
    "softmax": (CLASSES, lambda z: softmax(z, axis=1)),
    "softmax in half precision": (CLASSES, lambda z: softmax(z, axis=1).astype(np.float16)),
    "softmax whose sum overflows": (CLASSES, plain_softmax),
    "risk": ({"score": "lac", "classes": [0, 1]}, lambda z: expit(z[:, 0])),
    "tags": ({"score": "recall", "classes": [0, 1, 2]}, expit),
    "masks": ({"score": "recall"}, lambda z: list(expit(z))),
    "logits": (CLASSES | {"outputs": "logits"}, lambda z: z),
    "logits of tags": ({"score": "recall", "classes": [0, 1, 2], "outputs": "logits"}, lambda z: z),
    "normalized": ({"score": "normalized"}, lambda z: z[:, :2]),
    "ratio": ({"score": "ratio"}, lambda z: z[:, 0]),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_no_weights_make_a_correct_model_fail(model, tmp_path):
    """The weights give all rows, or all but one, logits of their choice."""
    keys, last_layer = MODELS[model]
    study, replies = fc.Study(epsilon=4, guarantee="coverage", **keys), []
    labels = np.ones((SIZE, 3) if study.score == "recall" else SIZE, dtype=int)
    chosen = [0.3, -5, 88.5, -200, 1e308, np.inf, -np.inf, np.nan]
    for k, (first, others) in enumerate(
        [*product(chosen, [np.nan]), *zip(chosen, chosen, strict=True)]
    ):
        logits = np.full((SIZE, 3), float(others))
        logits[0] = first
        with np.errstate(all="ignore"):
            outputs = last_layer(logits)
        rows = checked_rows(study, outputs, labels, tolerant=True)
        replies.append(reply_to(study, study, rows, fc.Ledger(tmp_path / str(k))))
    assert isinstance(replies[0], dict)
    assert all(reply == replies[0] for reply in replies)


@pytest.mark.parametrize("score", ["lac", "recall"])
def test_a_server_cannot_have_logits_checked_as_probabilities(score, tmp_path):
    study = fc.Study(score=score, classes=[0, 1], epsilon=4, outputs="logits")
    rows = checked_rows(
        study, np.ones((SIZE, 2)), np.ones((SIZE, 2) if score == "recall" else SIZE), tolerant=True
    )
    asked = fc.Study(score=score, classes=[0, 1], epsilon=4)
    assert reply_to(study, asked, rows, fc.Ledger(tmp_path / "ledger")) == "not-offered"
