"""A loss becomes a score: enumerated exactly, over every draw and every order of the cases."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.site.frames import checked_rows
from fedcredal.study.tasks import masks, own_scores, tags

OUTPUTS = np.array([[9, 5, 1], [8, 2, 6], [3, 7, 4], [0.5, 1.5, 2.5], [6.5, 3.5, 7.5]]) / 10
LABELS = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 1, 0]])
DRAWS = (np.arange(6) + 0.5) / 6  # Every pick among one, two or three labels is as frequent.


def missed(outputs, labels, thresholds):
    return (labels * (1 - outputs > thresholds[:, None])).sum(axis=1) / labels.sum(axis=1)


def scores_by_draw(study, monkeypatch, rows, draws=DRAWS, scorer=None):
    """(draws, cases, score and stratum)."""
    found = []
    for draw in draws:
        for module in (tags, masks, own_scores):
            monkeypatch.setattr(module, "uniform", lambda _, size, u=draw: np.full(size, u))
        found.append(checked_rows(study, *rows).sample(study, scorer).values)
    return np.array(found)


@pytest.mark.parametrize("threshold", np.arange(-1, 21) / 20 + 0.001)
def test_the_chance_that_a_score_passes_a_threshold_is_the_loss_there(threshold, monkeypatch):
    rows = OUTPUTS[LABELS.any(axis=1)], LABELS[LABELS.any(axis=1)]
    exact = missed(*rows, np.full(4, threshold))
    study = fc.Study(score="recall", classes=list("abc"), private=False)
    scores = scores_by_draw(study, monkeypatch, rows)[..., 0]
    assert (scores > threshold).mean(axis=0) == pytest.approx(exact)
    study = fc.Study(score="loss:missed", private=False)
    scores = scores_by_draw(study, monkeypatch, rows, scorer=missed)
    assert (scores > threshold).mean(axis=0) == pytest.approx(exact)


@pytest.mark.parametrize("true_pixels", [1, 3, 255, 257, 700])
def test_a_masks_score_never_understates_its_loss(true_pixels, monkeypatch):
    scan = np.random.default_rng(0).uniform(size=(1, 900))
    truth, draws = np.arange(900)[None] < true_pixels, np.arange(masks.QUANTILES) / masks.QUANTILES
    study = fc.Study(score="recall", private=False)
    scores = scores_by_draw(study, monkeypatch, (list(scan), truth), draws)[:, 0, 0]
    for threshold in np.linspace(0, 1, 41):
        [exact] = missed(scan, truth, np.array([threshold]))
        assert exact <= (scores > threshold).mean() + 1e-12 <= exact + 1 / masks.QUANTILES + 1e-11


@pytest.mark.parametrize(("alpha", "loss"), [(0.25, "1/4"), (0.5, "1/2"), (0.4, "1/4")])
def test_the_mean_loss_of_a_new_case_is_at_most_alpha(alpha, loss, monkeypatch):
    """Each case with a true label is the new one in turn. The case with none changes nothing."""
    study = fc.Study(score="recall", classes=list("abc"), alpha=alpha, private=False)
    total = []
    for new in np.flatnonzero(LABELS.any(axis=1)):
        rest = np.arange(5) != new
        picks = [np.arange(0.5, n) / n if n else [0.5] for n in LABELS[rest].sum(axis=1)]
        own = []
        for draws in product(*picks):
            monkeypatch.setattr(tags, "uniform", lambda *_, u=draws: np.array(u))
            release = fc.release(study, OUTPUTS[rest], LABELS[rest], site="a")
            found = fc.aggregate(study, [release]).predict_set(OUTPUTS[[new]])[0]
            own.append(Fraction(int((LABELS[new] * ~found).sum()), int(LABELS[new].sum())))
        total.append(sum(own) / len(own))
    assert sum(total) / len(total) == Fraction(loss)


@pytest.mark.parametrize("classes", [list("abc"), None])
def test_what_is_public_is_the_same_whether_or_not_a_case_has_a_true_label(classes):
    study = fc.Study(score="recall", classes=classes, epsilon=1, guarantee="coverage")
    outputs, labels = np.tile(OUTPUTS, (300, 1)), np.tile(LABELS, (300, 1))
    fewer = labels * (np.arange(1500) > 200)[:, None]
    outputs = outputs if study.classes else list(outputs)
    first, second = (fc.release(study, outputs, own, site="a") for own in (labels, fewer))
    assert first.rows == 1500
    assert first.model_dump(exclude={"body"}) == second.model_dump(exclude={"body"})
    sample = checked_rows(study, outputs, labels).sample(study).values
    assert (sample[:, 1] == labels.any(axis=1) - 1).all()
