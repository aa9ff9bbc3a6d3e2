"""Listed classes and groups, at sites and in pools."""

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, ndtr

import fedcredal as fc
from tests.steps import seeded_release

SIZES = {"large": 9000, "a": 2000, "b": 2000, "none": 300}
SENSITIVE = fc.Study(
    score="lac",
    classes=["negative", "positive"],
    per_class={"positive": 0.1},
    class_shares={"positive": 0.06},
    epsilon=4,
    sites=SIZES,
    pools={"small": ["a", "b", "none"]},
)
SHIFTS = {"large": 1.0, "a": 0.5, "b": 1.5, "none": 1.0}


def patients(site, generator):
    """Positives have a logit that is higher by the site's shift. One site has none."""
    ill = generator.random(SIZES[site]) < 0.06 * (site != "none")
    return expit(generator.normal(-3 + SHIFTS[site] * ill)), np.where(ill, "positive", "negative")


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
@pytest.mark.slow
def test_one_cut_off_finds_nine_positives_in_ten_at_a_site_and_in_a_pool(guarantee):
    """The mean is within 5 standard errors of 0.9 or above: false alarms are below 1e-6."""
    study, generator, found = SENSITIVE.replace(guarantee=guarantee), np.random.default_rng(0), []
    for _ in range(50):
        releases = [seeded_release(study, *patients(s, generator), s, generator) for s in SIZES]
        cuts = [
            fc.aggregate(study, releases).cutoffs(site=m)["positive"]
            for m in ("large", "small", "small")
        ]
        large, a, b = ndtr(np.array([1.0, 0.5, 1.5]) - 3 - logit(cuts))
        found.append([large, (a + b) / 2])
    assert (np.mean(found, axis=0) >= 0.9 - 5 * np.std(found, axis=0) / 50**0.5).all()
    assert (np.mean(found, axis=0) < [0.93, 0.96]).all()


def test_the_cut_off_is_the_whole_rule_to_the_last_bit():
    generator = np.random.default_rng(0)
    predictor = fc.aggregate(
        SENSITIVE, [fc.release(SENSITIVE, *patients(s, generator), site=s) for s in SIZES]
    )
    cut = predictor.cutoffs()["positive"]
    sets = predictor.predict_set([0, np.nextafter(cut, 0), cut, 0.4, 1])
    assert sets.tolist() == [[True, False]] * 2 + [[False, True]] * 3
    assert (predictor.predict_set({"negative": [1 - 2 * cut, 1 - cut / 2]}) == sets[[2, 1]]).all()


@given(st.integers(0, 999), st.sampled_from([0.05, 0.1, 0.3]), st.sampled_from([2, 17]))
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_with_no_privacy_the_sets_are_those_of_crepes_wherever_those_are_not_empty(
    seed, alpha, digits
):
    generator = np.random.default_rng(seed)
    proba = generator.dirichlet([0.5, 0.5, 0.2], 400).round(digits)
    labels = (proba.cumsum(axis=1)[:300, :2] < generator.random((300, 1))).sum(axis=1)
    study = fc.Study(score="lac", classes=range(3), per_class=True, private=False, alpha=alpha)
    ours = fc.aggregate(study, [fc.release(study, proba[:300], labels, site="a")]).predict_set(
        proba[300:]
    )
    crepes = ConformalClassifier().fit(1 - proba[np.arange(300), labels], bins=labels)
    columns = [
        crepes.predict_p(1 - proba[300:], np.full(100, k), smoothing=False)[:, k] for k in range(3)
    ]
    theirs = np.column_stack(columns) > alpha + 1e-12
    filled = theirs.any(axis=1)
    assert (ours[filled] == theirs[filled]).all()
    assert ours.any(axis=1).all()


def test_each_group_gets_its_own_threshold_and_a_stranger_the_widest():
    study = fc.Study(score="absolute", epsilon=4, groups=["f", "m"], group_shares={"f": 0.5})
    groups = np.repeat(["f", "m", "other"], [2000, 2000, 100])
    labels = np.concatenate([np.linspace(0, 1, 2000), np.linspace(0, 10, 2000), np.full(100, 99)])
    predictor = fc.aggregate(study, [fc.release(study, 0 * labels, labels, site="a", group=groups)])
    with pytest.warns(fc.FedcredalWarning, match="group"):
        ends = predictor.predict_interval([0, 0, 0], group=["f", "m", "x"])[:, 1]
    assert (ends >= [0.9, 9, 9]).all()
    assert ends == pytest.approx([0.9, 9, 9], rel=0.06)
    with pytest.raises(fc.InputError, match="'f'"):
        predictor.predict_interval([0], group=["F"])
    with pytest.raises(fc.InputError, match="`group`"):
        predictor.predict_interval([0])


def test_a_class_that_would_be_too_rare_is_foreseen_and_a_pool_is_advised():
    study = SENSITIVE.replace(sites=dict.fromkeys("abcdefgh", 1000), pools=None, epsilon=3)
    with pytest.raises(fc.TooFewRowsError, match="class"):
        fc.release(study, np.full(1000, 0.1), ["negative"] * 1000, site="a")
    assert fc.plan(study).changes["guarantee"] == "pooled"


@pytest.mark.slow
def test_with_no_guess_of_the_shares_one_is_asked_for():
    study = SENSITIVE.replace(class_shares=None)
    assert not fc.plan(study).useful
    assert "Add `class_shares`" in fc.plan(study).advice
    with pytest.raises(fc.InputError, match="class_shares"):
        fc.release(study, *patients("large", np.random.default_rng(0)), site="large")


def test_listing_one_class_takes_fewer_rows_than_listing_both():
    one = SENSITIVE.replace(class_shares={"positive": 0.5}, sites=None, pools=None)
    least = [fc.plan(study).outlooks[0].least_rows for study in (one, one.replace(per_class=True))]
    assert least[0] < least[1]
