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
    rows = RISKS, np.resize(classes, 4000)
    predictor = fc.aggregate(study, [fc.release(study, *rows, site=site) for site in sites])
    made = fc.recheck(
        predictor, RISKS / 9, rows[1], site=MARKUP, epsilon=1, ledger=fc.Ledger(), cohort="<i>"
    )
    page = fc.report(predictor, [made])
    assert not re.search(
        r"<script|<b>|<i>|src=x|(src|href)=\"(?!data:)", page.replace("&lt;img src=x", "")
    )
    assert f"at {MARKUP}. The promise no longer holds" in text_of(page)
    assert repr(predictor.cutoffs()[classes[1]]) in page


def test_the_numbers_on_the_page_give_the_predictors_intervals():
    labels = RISKS * np.random.default_rng(1).lognormal(0, 0.5, 4000)
    study = fc.refine(fc.Study(score="absolute", epsilon=1), public=(RISKS, labels))
    predictor = fc.aggregate(study, [fc.release(study, RISKS, labels, site="a")])
    rule = text_of(fc.report(predictor)).partition("Threshold t")[2].partition("Who is covered")[0]
    threshold, *cells = map(float, re.findall(r"(?<= )-?\d[\d.e-]*(?= )", rule))
    points, *columns = np.reshape(cells, (-1, 4)).T
    centre, below, above = (np.interp(0.5, points, column) for column in columns)
    by_hand = [centre - threshold * below, centre + threshold * above]
    assert predictor.predict_interval([0.5])[0] == pytest.approx(by_hand)


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"guarantee": "pooled", "threshold_range": (0.3, 1)}, "single sites are NOT covered"),
        ({"groups": ["g"], "group_shares": {"g": 1}}, "the row's group"),
        ({"confidence": 0.9, "side": "upper"}, "Only the upper end"),
        ({"contour": "evalue", "cap": 9, "mean_loss": 0.5}, "as e-values"),
        ({"score": "prototype", "features": ["x"], "radius": 1}, "any of these balls"),
        ({"private": False}, "NOT private"),
    ],
)
def test_every_kind_of_study_gets_a_page(keys, says):
    study = fc.Study(**{"score": "absolute", "epsilon": 2} | keys)
    rows, group = (RISKS, None if study.features else 0 * RISKS), "g" if study.groups else None
    assert says in text_of(
        fc.report(fc.aggregate(study, [seeded_release(study, *rows, "a", group=group)]))
    )
