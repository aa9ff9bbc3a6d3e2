import pytest

import fedcredal as fc
from fedcredal.site.policy import Policy, Refusal
from fedcredal.study.keys import Variable, variable_keys


def test_a_server_may_vary_only_these_keys():
    roster = {"sites", "pools", "site_epsilon", "surveyed"}
    promise = {"alpha", "levels", "risk", "guarantee", "confidence", "per_class"}
    guesses = {
        "class_shares",
        "group_shares",
        "labelled_share",
        "threshold_range",
        "prediction_range",
        "mean_loss",
    }
    guesses.add("cutoff_range")
    score = {"penalty", "free_ranks", "contour", "cap", "side", "shape"}
    others = {"name", "epsilon", "delta"}
    assert variable_keys(fc.Study) == roster | promise | guesses | score | others


class Extended(fc.Study):
    plain: int = 0
    marked: Variable[int] = 0


def test_a_new_key_is_fixed_unless_it_is_marked():
    keys = {"score": "absolute", "epsilon": 1}
    policy = Policy([agreed := Extended(**keys)])
    assert policy.check(Extended(**keys, marked=1), "a") is agreed
    with pytest.raises(Refusal, match="in: plain"):
        policy.check(Extended(**keys, plain=1), "a")
