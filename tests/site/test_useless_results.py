"""What would be valid but useless is refused before it is paid for."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import fedcredal as fc
from fedcredal.flower.protocol import Request
from fedcredal.flower.responder import Responder
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import PoolRule
from fedcredal.site.frames import checked_rows
from fedcredal.site.policy import Policy
from fedcredal.site.preview import preview
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.study.schemes.pool import _chance_unbounded
from fedcredal.study.schemes.scheme import Size, Stratum
from tests.steps import seeded_release

ALERT = fc.Study(
    score="lac",
    classes=["well", "ill"],
    epsilon=2,
    per_class={"ill": 0.1},
    class_shares={"ill": 0.06},
)
PLAIN = fc.Study(score="absolute", epsilon=1)
DIGITS = fc.Study(score="lac", classes=range(10), epsilon=1)
MASKS = fc.Study(score="recall", epsilon=1)


def patients(count, seed=0, separation=1.8, share=0.06):
    generator = np.random.default_rng(seed)
    ill = generator.random(count) < share
    logit = np.log(share / (1 - share)) + separation * (
        generator.normal(size=count) + separation * (ill - 0.5)
    )
    return 1 / (1 + np.exp(-logit)), np.where(ill, "ill", "well")


RISKS, LABELS = patients(9000)


def scans(count, share=1.0):
    """Probabilities and true masks, of which a `share` have a lesion at some place."""
    generator, truth = np.random.default_rng(0), np.zeros((count, 16, 16), dtype=bool)
    for case, (top, left) in enumerate(generator.integers(14, size=(int(share * count), 2))):
        truth[case, top : top + 2, left : left + 2] = True
    return expit(generator.normal(size=truth.shape) + 4 * truth - 3), truth


def slips():
    """Each slip's study, its outputs as they should be and as they are given, and its labels."""
    generator = np.random.default_rng(1)
    common, labels = patients(9000, share=0.4)
    at_40 = ALERT.replace(class_shares={"ill": 0.4})
    digits = generator.integers(10, size=3000)
    logits = generator.normal(size=(3000, 10)) + 2 * np.eye(10)[digits]
    tags = generator.random((3000, 5)) < 0.3
    tagged = expit(generator.normal(size=tags.shape) + 2 * tags - 1)
    pixels, truth = scans(3000)
    hours = generator.normal(50, 10, 3000)
    return {
        "reversed risks": (ALERT, RISKS, 1 - RISKS, LABELS),
        "hard classes": (ALERT, RISKS, RISKS.round(), LABELS),
        "the predicted class's": (ALERT, RISKS, np.maximum(RISKS, 1 - RISKS), LABELS),
        "the same at 40%": (at_40, common, np.maximum(common, 1 - common), labels),
        "saturated": (DIGITS, softmax(logits, axis=1), softmax(500 * logits, axis=1), digits),
        "0/1 tags": (MASKS.replace(classes=list("abcde")), tagged, tagged.round(), tags),
        "the background": (MASKS, pixels, 1 - pixels, truth),
        "swapped axes": (MASKS, pixels, pixels.swapaxes(1, 2), truth),
        "other units": (PLAIN, hours, 60 * hours, hours + generator.normal(size=3000)),
    }


SLIPS = slips()


@pytest.mark.slow
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_refused_with_nothing_spent_and_the_right_outputs_are_not(slip):
    study, right, wrong, labels = SLIPS[slip]
    with pytest.raises(fc.InputError, match=r"(?i)ignoring the model"):
        fc.release(study, wrong, labels, site="a", ledger=fc.Ledger())
    assert not fc.Ledger().path.exists()
    assert fc.release(study, right, labels, site="a", ledger=fc.Ledger()).rows == len(labels)


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_lesions_that_are_far_rarer_than_guessed_are_refused(share):
    with pytest.raises(fc.InputError, match="labelled_share"):
        fc.release(MASKS, *scans(2000, share), site="a")


@pytest.mark.slow
@pytest.mark.parametrize("size", [10, 100, 1000, 10_000])
def test_a_weak_model_is_not_refused(size):
    """Its AUC is 0.64. At one refusal in 100,000, other seeds would fail 1 time in 100."""
    study = fc.Study(score="lac", classes=ALERT.classes, per_class={"ill": 0.1}, private=False)
    for seed in range(250):
        preview(study, "a", checked_rows(study, *patients(size, seed, separation=0.5)))
    assert "flags" in preview(ALERT, "a", checked_rows(ALERT, *patients(9000, separation=0.5)))


def test_a_good_model_of_a_common_outcome_is_not_refused_for_flagging_most_rows():
    study = ALERT.replace(class_shares={"ill": 0.97})
    assert fc.release(study, *patients(9000, share=0.97), site="a").rows == 9000


def test_the_preview_and_the_units_are_logged_and_are_in_no_document(caplog):
    caplog.set_level("INFO", "fedcredal.site")
    flagged = (np.quantile(RISKS[LABELS == "ill"], 0.1, method="lower") <= RISKS).mean()
    made = fc.release(ALERT, RISKS, LABELS, site="a", ledger=fc.Ledger())
    assert f"{flagged:.1%}" in caplog.text
    assert f"{flagged:.1%}" not in made.to_json()
    assert f"{flagged:.1%}".encode() not in fc.Ledger().path.read_bytes()
    people = np.arange(3000) // 2
    fc.release(PLAIN.replace(unit="person"), people, people, site="a", person=people)
    assert "1,500 people in 3,000 rows" in caplog.text


def test_a_stored_answer_is_sent_again_whatever_the_preview_would_say(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("fedcredal.site.releasing.preview", lambda *_: None)
        first = fc.release(ALERT, 1 - RISKS, LABELS, site="a", ledger=fc.Ledger())
    assert fc.release(ALERT, 1 - RISKS, LABELS, site="a", ledger=fc.Ledger()) == first


def test_the_risks_of_a_model_trained_on_balanced_classes_are_accepted():
    balanced = 1 / (1 + (1 - RISKS) / RISKS * 0.06 / 0.94)
    assert fc.release(ALERT, balanced, LABELS, site="a").rows == 9000


def test_a_node_previews_the_agreed_study_and_never_a_servers_variant():
    def reply(risks, asked):
        rows = checked_rows(ALERT, risks, LABELS)
        site = Responder("a", lambda _: rows, Policy([ALERT]), fc.Ledger())
        return site(Request(ReleaseQuestion(study=asked), free=True))

    variant = ALERT.replace(class_shares={"ill": 0.3}, per_class={"ill": 0.3})
    few_are_0 = np.where(np.arange(9000) % 5, RISKS, 0)  # Useless at 0.1, but not at 0.3.
    assert reply(RISKS, variant).code is None
    with pytest.raises(fc.InputError, match="ignoring the model"):
        reply(few_are_0, variant)


def test_a_site_that_lacks_a_listed_group_is_refused_unless_it_is_pooled():
    study = PLAIN.replace(groups=["f", "m"], group_shares={"f": 0.5, "m": 0.5})
    rows = np.zeros(4000), np.arange(4000)
    with pytest.raises(fc.InputError, match="group 'm'"):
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
    with pytest.raises(fc.TooFewRowsError, match="1,000"):
        fc.release(study, [0] * 25, range(25), site="a")
    corrected = study.replace(sites=sizes | {"a": 25})
    assert fc.release(corrected, [0] * 25, range(25), site="a").rows == 25


@pytest.mark.slow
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
    with pytest.warns(fc.FedcredalWarning, match="site 'a'"):
        predictor.threshold(site="a")
    with pytest.raises(fc.InputError, match="confidence"):
        predictor.predict_interval([0], alpha=0.2)
    assert predictor.threshold(alpha=0.1) == predictor.threshold()
