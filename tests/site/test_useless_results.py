"""What would be valid but useless is refused before it is paid for."""

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.flower.protocol import Request
from fedcredal.flower.responder import Responder
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import PoolRule
from fedcredal.schemes.pool import _chance_unbounded
from fedcredal.schemes.scheme import Size, Stratum
from fedcredal.site.frames import checked_rows
from fedcredal.site.policy import Policy
from tests.steps import seeded_release

ALERT = fc.Study(
    score="lac",
    classes=["well", "ill"],
    epsilon=2,
    per_class={"ill": 0.1},
    class_shares={"ill": 0.06},
)
PLAIN = fc.Study(score="absolute", epsilon=1)


def patients(count, seed=0, separation=1.8):
    generator = np.random.default_rng(seed)
    ill = generator.random(count) < 0.06
    logit = np.log(0.06 / 0.94) + separation * (
        generator.normal(size=count) + separation * (ill - 0.5)
    )
    return 1 / (1 + np.exp(-logit)), np.where(ill, "ill", "well")


RISKS, LABELS = patients(9000)


@pytest.mark.parametrize(
    ("risks", "cause"),
    [
        (np.maximum(RISKS, 1 - RISKS), "predicted class"),
        (1 - RISKS, "or of the other one"),
        (RISKS.round(), "the model's classes"),
    ],
)
def test_risks_that_contradict_the_class_shares_are_refused(risks, cause):
    with pytest.raises(fc.InputError, match=cause):
        fc.release(ALERT, risks, LABELS, site="a", ledger=fc.Ledger())
    assert not fc.Ledger().path.exists()


def test_the_risks_of_a_model_trained_on_balanced_classes_are_accepted():
    balanced = 1 / (1 + (1 - RISKS) / RISKS * 0.06 / 0.94)
    assert fc.release(ALERT, balanced, LABELS, site="a").rows == 9000


def test_a_servers_guess_of_the_shares_cannot_probe_the_risks():
    agreed = ALERT.replace(class_shares={"ill": 0.3})
    labels = np.where(np.arange(9000) % 3, "well", "ill")

    def code(risks):
        rows = checked_rows(agreed, risks, labels)
        site = Responder("a", lambda _: rows, Policy([agreed]), fc.Ledger())
        return site(Request("release", ALERT, question=True)).code

    assert code(RISKS) is code(1 - RISKS) is None


def test_a_site_that_lacks_a_listed_group_is_refused_unless_it_is_pooled():
    study = PLAIN.replace(groups=["f", "m"], group_shares={"f": 0.5, "m": 0.5})
    rows = np.zeros(4000), np.arange(4000)
    with pytest.raises(fc.InputError, match="has 0 rows of the group 'm'"):
        fc.release(study, *rows, site="a", group="f")
    pooled = study.replace(sites={"a": 4000, "b": 4000}, pools={"p": ["a", "b"]})
    assert fc.release(pooled, *rows, site="a", group="f").rows == 4000


def test_the_summary_blames_the_site_that_leaves_a_group_unbounded():
    study = fc.Study(score="absolute", private=False, groups=list("xyz"))
    hard = fc.release(study, [0] * 90, range(90), site="hard", group=list("xyz") * 30)
    lacking = fc.release(study, [0] * 60, [1] * 60, site="lacking", group=list("xy") * 30)
    with pytest.warns(fc.FedcredalWarning, match="site 'lacking'"):
        assert fc.aggregate(study, [hard, lacking]).binding_site == "lacking"


def test_pooled_sites_that_are_far_smaller_than_stated_are_refused():
    sizes = dict.fromkeys("abcdefgh", 1000)
    study = PLAIN.replace(guarantee="pooled", sites=sizes, threshold_range=(1, 5))
    with pytest.raises(fc.TooFewRowsError, match="the study states 1,000"):
        fc.release(study, [0] * 25, range(25), site="a")
    corrected = study.replace(sites=sizes | {"a": 25})
    assert fc.release(corrected, [0] * 25, range(25), site="a").rows == 25


@pytest.mark.parametrize(("sites", "rows"), [(24, 500), (2, 180), (8, 310)])
def test_the_forecast_of_an_unbounded_pool_is_close_to_the_rules_own_rate(sites, rows):
    """Each rate is above 1e-3, so 200,000 draws measure it to within 25% (false alarms: 1e-3)."""
    generator, rule = np.random.default_rng(0), PoolRule(PoolNoise(8, ((0.5, sites),), 0.1))
    counts = generator.poisson(rows * np.array([0.025, *[0.975 / 7] * 7]), (200_000, 8))
    for sign in (1, -1):
        counts += sign * generator.negative_binomial(sites, -np.expm1(-0.5), counts.shape)
    rate = 1 - rule.passed(counts)[:, 0].mean()
    size = Size.of_pool([Size(1, 1.0)] * sites)
    forecast = _chance_unbounded(size, 8, 0.1, rows, Stratum("ill", 0.1, 1), 0.25)
    assert 0.6 * rate < forecast < 2.5 * rate


def test_a_pool_is_refused_if_its_risk_is_above_the_studys():
    study = ALERT.replace(
        epsilon=1, guarantee="pooled", sites=dict.fromkeys(map(str, range(24)), 406)
    )
    assert not fc.plan(study).feasible
    low, high = fc.plan(study.replace(risk=0.2)).outlooks[0].usual
    assert low < 0.92 < 0.97 < high


def test_a_narrow_range_that_holds_the_truth_does_not_flag_everyone():
    exact = 1 - np.quantile(RISKS[LABELS == "ill"], 0.1)
    study = ALERT.replace(
        guarantee="pooled",
        sites={"a": 4500, "b": 4500},
        threshold_range=(exact - 1e-3, exact + 1e-3),
    )
    for seed in range(30):
        generator = np.random.default_rng(seed)
        releases = [
            seeded_release(study, RISKS[k::2], LABELS[k::2], site, generator)
            for k, site in enumerate("ab")
        ]
        assert (fc.aggregate(study, releases).cutoffs()["ill"] <= RISKS).mean() < 0.6


def test_with_people_as_the_unit_the_promise_says_so_and_an_audit_shows_both_figures():
    study = PLAIN.replace(unit="person")
    release = fc.release(study, [0] * 2000, range(2000), site="a", person=range(2000))
    predictor = fc.aggregate(study, [release])
    assert "people weigh equally" in predictor.summary()
    people = [*range(95), *np.repeat(range(95, 100), 20)]
    overall = fc.audit(predictor, [0] * 195, [0] * 95 + [1e6] * 100, person=people).overall
    assert (overall.coverage, overall.row_coverage) == pytest.approx((0.95, 95 / 195))


def test_confidence_is_for_the_shared_rule_at_the_studys_own_level():
    study = PLAIN.replace(confidence=0.9)
    predictor = fc.aggregate(
        study, [fc.release(study, [0] * 3000, range(3000), site=site) for site in "ab"]
    )
    with pytest.warns(fc.FedcredalWarning, match="holds for site 'a' alone"):
        predictor.threshold(site="a")
    with pytest.raises(fc.InputError, match="`confidence` holds at its own miss rate only"):
        predictor.predict_interval([0], alpha=0.2)
    assert predictor.threshold(alpha=0.1) == predictor.threshold()


def test_no_server_is_told_that_a_group_is_rare_at_a_site():
    study = fc.Study(
        score="absolute",
        epsilon=1,
        guarantee="coverage",
        groups=["f", "m"],
        group_shares={"f": 0.5},
    )
    replies = []
    for women in (3, 1500):
        groups = np.where(np.arange(3000) < women, "f", "m")
        rows = checked_rows(study, np.zeros(3000), np.arange(3000), group=groups)
        site = Responder("a", lambda _, rows=rows: rows, Policy([study]), fc.Ledger())
        replies.append(site(Request("release", study, question=True)))
    assert replies[0] == replies[1]
