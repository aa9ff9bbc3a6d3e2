import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.conformal.class_scores import ClassScore, Raps
from fedcredal.conformal.interval_scores import Absolute, Cqr, Normalized, Shape
from fedcredal.study.assembly import SCORES


def raps(penalty, free_ranks):
    return Raps(classes=(), penalty=penalty, free_ranks=free_ranks)


class_scores = st.sampled_from(
    [
        *(kind(classes=()) for kind in SCORES.values() if kind.probabilities),
        raps(0.05, 2),
        raps(0.3, 0),
    ]
)


@st.composite
def probabilities(draw):
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    classes = draw(st.sampled_from([2, 3, 10, 60, 300]))
    rows = generator.dirichlet(np.full(classes, draw(st.sampled_from([0.01, 1.0]))), 8)
    return rows.round(draw(st.sampled_from([2, 17])))


@given(probabilities())
def test_adaptive_scores_follow_their_definition(outputs):
    likelier = outputs[:, None, :] > outputs[:, :, None]
    mass = np.minimum((likelier * outputs[:, None, :]).sum(axis=2), 1)
    expected = mass + 0.05 * np.maximum(likelier.sum(axis=2) + 1 - 2, 0)
    assert np.allclose(raps(0.05, 2).every(outputs), expected)


@given(class_scores, probabilities(), st.integers(0, 99))
def test_fast_forms_equal_the_plain_ones_to_the_last_bit(score, outputs, seed):
    generator = np.random.default_rng(seed)
    labels = generator.integers(outputs.shape[1], size=len(outputs))
    of_labels = ClassScore.of(score, outputs, labels)
    assert (score.of(outputs, labels) == of_labels).all()
    for threshold in [
        -1.0,
        0.0,
        np.inf,
        *of_labels.tolist(),
        *np.nextafter(of_labels, -1).tolist(),
    ]:
        sets = score.region(outputs, threshold)
        assert (sets == ClassScore.region(score, outputs, threshold)).all()
        assert sets[np.arange(len(sets)), outputs.argmax(axis=1)].all()
    order = generator.permutation(outputs.shape[1])
    assert (score.every(outputs[:, order]) == score.every(outputs)[:, order]).all()


SHAPE = Shape((1, 3, 8.5), centre=(0.3, 4, 7), below=(0.1, 2, 3), above=(5, 1, 9))


@pytest.mark.parametrize(
    "score",
    [
        Absolute(),
        Normalized(),
        Cqr(),
        Absolute(shape=SHAPE),
        Absolute(side="upper"),
        Normalized(side="lower"),
        Cqr(side="upper", label_range=(-10, 10)),
    ],
)
def test_a_label_lies_in_the_interval_of_its_own_settled_score_and_no_tighter_one(score):
    generator = np.random.default_rng(0)
    outputs = (generator.integers(1, 99, (5000, 2)) / 10)[:, : len(score.columns)]
    labels = generator.integers(-99, 99, 5000) / 10
    scores = score.calibration(outputs, labels)
    assert np.allclose(scores, score.of(outputs, labels), rtol=1e-12, atol=1e-12)
    low, high = score.region(outputs, scores).T
    assert ((low <= labels) & (labels <= high)).all()
    low, high = score.region(outputs, scores - 1e-9).T
    assert (low <= high).all()
    assert ((labels < low) | (labels > high) | np.isclose(labels, score.centre(outputs))).all()


@given(st.floats(0, 50), st.integers(0, 99))
def test_a_shapes_quick_ends_hold_the_plain_ones_and_hardly_more(threshold, seed):
    predictions = np.random.default_rng(seed).uniform(-5, 15, 100)
    centre, below, above = SHAPE.at(predictions)
    plain = np.column_stack([centre - threshold * below, centre + threshold * above])
    outward = (SHAPE.ends(predictions, threshold) - plain) * [-1, 1]
    assert 0 <= outward.min() <= outward.max() < 1e-9
