import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.experiments.summaries import by_site

KEYS = {
    "score": "lac",
    "classes": ["well", "ill", "worse"],
    "per_class": {"ill": 0.1, "worse": 0.25},
    "class_shares": {"ill": 0.3, "worse": 0.2},
    "groups": ["f", "m"],
    "group_shares": {"f": 0.4, "m": 0.6},
}
STUDY = fc.Study(**KEYS, private=False)


def rows(seed, count=600):
    generator = np.random.default_rng(seed)
    outputs = generator.dirichlet(np.ones(3), count)
    labels = np.array(KEYS["classes"])[(outputs * generator.random((count, 3))).argmax(axis=1)]
    return outputs, labels, generator.choice(["f", "m", "x"], count)


def predictor_of(outputs, labels, groups):
    return fc.aggregate(STUDY, [fc.release(STUDY, outputs, labels, site="a", group=groups)])


def test_a_plain_study_has_one_stratum():
    strata = fc.Study(score="absolute", epsilon=1).strata
    assert (strata.levels, strata.divided) == ((0.1,), False)


def test_a_cell_has_its_classes_miss_rate_and_the_product_of_the_shares():
    assert STUDY.strata.levels == (0.1, 0.25, 0.1, 0.25)
    assert [s.share for s in STUDY.strata.listed] == pytest.approx([0.12, 0.08, 0.18, 0.12])


@pytest.mark.slow
@given(st.integers(0, 1000))
def test_each_cut_off_is_the_exact_rank_among_the_rows_of_its_class_and_group(seed):
    outputs, labels, groups = rows(seed)
    for group, cutoffs in predictor_of(outputs, labels, groups).cutoffs().items():
        assert list(cutoffs) == ["ill", "worse"]
        for k, (name, alpha) in enumerate(KEYS["per_class"].items(), 1):
            own = np.sort(outputs[(labels == name) & (groups == group), k])
            assert cutoffs[name] == pytest.approx(own[int(alpha * (len(own) + 1) + 1e-9) - 1])


def test_sets_and_contours_follow_the_cut_offs_and_an_unlisted_group_gets_the_lowest():
    predictor, (outputs, _, groups) = predictor_of(*rows(0)), rows(1)
    table = {group: list(own.values()) for group, own in predictor.cutoffs().items()}
    table["x"] = np.minimum(table["f"], table["m"])
    with pytest.warns(fc.FedcredalWarning, match="group"):
        sets = predictor.predict_set(outputs, group=groups)
    with pytest.warns(fc.FedcredalWarning, match="group"):
        contour = predictor.contour(outputs, group=groups)
    assert (sets[:, 1:] == (outputs[:, 1:] >= [table[group] for group in groups])).all()
    assert (sets == (contour > [0, 0.1, 0.25])).all()


def test_an_audit_judges_each_class_within_each_group():
    outputs, labels, groups = rows(1, 3000)
    outputs[(labels == "ill") & (groups == "m")] = [1, 0, 0]
    result = fc.audit(predictor_of(*rows(0)), outputs, labels, group=groups)
    assert [figure.group for figure in result.groups if figure.low] == ["ill, m"]


def test_two_strata_cannot_share_a_name():
    """An audit finds each stratum's promise by its name."""
    keys = {"score": "lac", "classes": ["a, b", "a"], "per_class": True, "private": False}
    assert len(set(fc.Study(groups=["c", "d, c"], **keys).strata.names)) == 4
    with pytest.raises(fc.InputError, match="'a, b, c'"):
        fc.Study(groups=["c", "b, c"], **keys)


def test_a_simulation_judges_each_class_by_its_own_miss_rate():
    outputs, labels, groups = rows(2, 6000)
    table = dict(zip(KEYS["classes"], outputs.T, strict=True))
    table |= {"label": labels, "group": groups, "site": np.arange(6000) % 2}
    sites = by_site(fc.sweep(STUDY, table, guarantee=["superset"], baselines=["local"], repeats=20))
    assert sites["coverage"].min() < 0.8
    assert not sites["short"].any()
