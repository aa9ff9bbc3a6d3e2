import html
import re

import numpy as np
import pytest

import fedcredal as fc
from tests.steps import seeded_release

MARKUP = "<script>alert(1)</script>"
RISKS = np.random.default_rng(0).random(4000)


def text_of(page):
    return html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL))


def test_names_stay_text_and_the_page_needs_no_other_file():
    classes, sites = ["well", f"ill {MARKUP}"], [MARKUP, '"><img src=x>', "$x^{"]
    keys = {"per_class": {classes[1]: 0.1}, "class_shares": {classes[1]: 0.5}, "sites": sites}
    study = fc.Study(
        name=MARKUP, score="lac", classes=classes, epsilon=2, pools={"<b>": sites[1:]}, **keys
    )
    rows = RISKS, np.take(classes, RISKS > 0.5)
    predictor = fc.aggregate(study, [fc.release(study, *rows, site=site) for site in sites])
    made = fc.recheck(
        predictor, RISKS / 9, rows[1], site=MARKUP, epsilon=1, ledger=fc.Ledger(), cohort="<i>"
    )
    page = fc.report(predictor, [made])
    assert not re.search(
        r"<script|<b>|<i>|src=x|(src|href)=\"(?!data:)", page.replace("&lt;img src=x", "")
    )
    assert f"no longer holds at {MARKUP}." in text_of(page)
    assert not re.search(r"\.\d{10}", text_of(page))


def test_the_page_leads_with_the_evidence_if_there_is_any(tmp_path):
    study = fc.Study(score="absolute", epsilon=2)
    releases = [seeded_release(study, 0 * RISKS, RISKS, site) for site in "ab"]
    predictor = fc.aggregate(study, releases)

    def page(**scales):
        ledger = fc.Ledger(tmp_path / f"{sum(scales.values())}.sqlite")
        keys = {"epsilon": 2, "ledger": ledger, "cohort": "Q1"}
        made = [
            fc.recheck(predictor, 0 * RISKS, k * RISKS, site=s, **keys) for s, k in scales.items()
        ]
        return text_of(fc.report(predictor, made))

    assert "cannot say whether" in page()
    assert "lack of rechecks: b" in page(a=0.5).partition("In at least 90%")[0]
    assert "no longer holds at b" in page(a=0.5, b=3).partition("In at least 90%")[0]
    parts = [
        "agree with",
        "measured",
        "In at least 90%",
        "How well it",
        "The rule",
        "Technical",
        "ε",
    ]
    places = list(map(page(a=0.6, b=0.7).index, parts))
    assert places == sorted(places)


@pytest.mark.slow
def test_an_alerts_figures_come_from_its_pool_and_its_latest_recheck():
    alert = {"classes": ["well", "ill"], "per_class": {"ill": 0.1}, "class_shares": {"ill": 0.5}}
    study = fc.Study(score="lac", guarantee="pooled", epsilon=2, **alert)
    labels = np.resize(["well", "ill"], 4000)
    predictor = fc.aggregate(study, [seeded_release(study, RISKS, labels, "a")])
    made = []
    for k, known in [(9, labels), (10, labels), (11, None)]:
        keys = {"site": "a", "epsilon": 1, "ledger": fc.Ledger(), "cohort": f"Q{k}"}
        made.append(fc.recheck(predictor, np.random.default_rng(k).random(4000), known, **keys))
    page = fc.report(predictor, made)
    _, latest, pooled, _ = re.split("At the latest|On the cases that|over time", text_of(page))
    assert set(re.findall(r"Q\d+", latest)) == {"Q10", "Q11"}
    [tenth] = [v for v in fc.monitor(predictor, made).verdicts if v.cohort == "Q10"]
    for text, own in [(latest, tenth), (pooled, predictor.performance()[None])]:
        cells = [own.flagged, own.precision, own.specificity]
        wanted = " ".join(f"{v:.1%} {100 * low:.1f}–{100 * high:.1f}" for v, low, high in cells)
        assert wanted in " ".join(text.split())
    assert page.count("in each cohort") == 4


@pytest.mark.slow
def test_the_page_stays_short_with_20000_sites():
    study = fc.Study(score="absolute", guarantee="pooled", threshold_range=(0.3, 1), epsilon=2)
    release = seeded_release(study, 0 * RISKS, RISKS, "a")
    releases = [release.model_copy(update={"site": f"s{k}"}) for k in range(20_000)]
    text = text_of(fc.report(fc.aggregate(study, releases)))
    assert "19,950 more sites" in text
    assert len(text.split()) < 1500


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"guarantee": "pooled", "threshold_range": (0.3, 1)}, "NOT covered"),
        ({"groups": ["g"], "group_shares": {"g": 1}}, "the row's group"),
        ({"confidence": 0.9, "side": "upper"}, "upper end"),
        ({"contour": "evalue", "cap": 9, "mean_loss": 0.5}, "e-values"),
        ({"score": "prototype", "features": ["x"], "radius": 1}, "balls"),
        ({"private": False}, "NOT private"),
    ],
)
@pytest.mark.slow
def test_every_kind_of_study_gets_a_page(keys, says):
    study = fc.Study(**{"score": "absolute", "epsilon": 2} | keys)
    rows, group = (RISKS, None if study.features else 0 * RISKS), "g" if study.groups else None
    assert says in text_of(
        fc.report(fc.aggregate(study, [seeded_release(study, *rows, "a", group=group)]))
    )


def test_a_shape_is_shown_in_full_beside_its_threshold():
    shape = {"prediction": [0, 9.5], "centre": [1, 8.25], "below": [0.5, 2], "above": [3, 6.125]}
    study = fc.Study(score="absolute", private=False, shape=shape)
    predictor = fc.aggregate(study, [fc.release(study, 0 * RISKS, 9 * RISKS, site="a")])
    shown = text_of(fc.report(predictor)).partition("Above")[2].partition("For intervals")[0]
    *cells, _, threshold = map(float, re.findall(r"[\d.]+", shown))
    assert cells == np.transpose(list(shape.values())).ravel().tolist()
    assert predictor.threshold() <= threshold <= 1.001 * predictor.threshold()
