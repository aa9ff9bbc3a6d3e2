import numpy as np
import pytest

import fedcredal as fc

GENERATOR = np.random.default_rng(0)
PROBA = GENERATOR.dirichlet(np.full(10, 0.1), 999)
LABELS = GENERATOR.multinomial(1, PROBA).argmax(axis=1)
FLAT, SURE = [0.109] + [0.099] * 9, [1.0] + [0.0] * 9


def calibrated(**keys):
    study = fc.Study(classes=list(range(10)), private=False, **keys)
    return fc.aggregate(study, [fc.release(study, PROBA, LABELS, site="north")])


def test_credibility_is_the_conformal_p_value_of_the_top_class():
    rows = np.array([FLAT, SURE, *PROBA[:20]])
    of_truth = PROBA[np.arange(999), LABELS]
    p_values = (1 + (of_truth <= rows.max(axis=1)[:, None]).sum(axis=1)) / 1000
    found = calibrated(score="lac").uncertainty(rows).credibility
    assert found[0] < 0.2
    assert found[1] == 1
    assert (found >= p_values - 1e-9).all()
    assert found == pytest.approx(p_values, abs=0.02)


@pytest.mark.parametrize("score", ["aps", "raps", "saps"])
def test_scores_of_ranks_give_every_row_full_credibility(score):
    assert calibrated(score=score).uncertainty([FLAT, SURE]).credibility.tolist() == [1, 1]


def test_a_top_class_that_is_not_listed_has_full_credibility():
    alert = calibrated(score="lac", per_class={0: 0.1})
    listed, unlisted = alert.uncertainty([FLAT, FLAT[::-1]]).credibility
    assert listed < 0.3
    assert unlisted == 1
