"""With a survey, the methods of a simulation still differ in their thresholds alone."""

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.experiments.consortium import drawn_rows
from fedcredal.experiments.methods import BASELINES
from fedcredal.experiments.page import findings
from fedcredal.experiments.population import Population
from fedcredal.experiments.summaries import by_cell
from fedcredal.experiments.sweeps import one_draw

STUDY = fc.Study(score="absolute", epsilon=1, prediction_range=(1, 10))
OPTIONS = {"repeats": 2, "jobs": 1, "survey": True}


def skewed():
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 10, 8000)
    labels = x * generator.lognormal(0, 0.6, 8000)
    return pl.DataFrame({"site": np.arange(8000) % 2, "prediction": x, "label": labels})


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_baselines_get_the_private_shape_and_calibrate_on_no_surveyed_row(epsilon):
    table = skewed()
    results = fc.sweep(STUDY, table, epsilon=[0.5, 4], baselines=["local", "fcp"], **OPTIONS)
    shaped = one_draw(STUDY.replace(epsilon=epsilon), table, survey=True).scored
    assert shaped.study.shape
    sites = Population.of(STUDY, table, None, None, None).sites(None, None, 0)
    rest = [np.sort(shaped.scores[rows[900:]]) for rows in drawn_rows(sites, 0, 0)[0]]
    own = [scores[1890] for scores in rest]  # The rank is 0.9 * (2,100 + 1), rounded up.

    def thresholds(method):
        return results.filter(method=method, epsilon=epsilon, repeat=0)["threshold"].to_list()

    assert thresholds("local") == own
    assert thresholds("exact-hull") == [max(own)] * 2
    assert thresholds("fcp") == [np.sort(np.concatenate(rest))[3781]] * 2
    assert min(thresholds("superset")) >= max(own)


def test_a_shape_narrows_every_baseline_and_privacy_gets_no_credit_for_it():
    plain = by_cell(fc.simulate(STUDY, skewed(), **OPTIONS | {"survey": False}))
    shaped = by_cell(fc.simulate(STUDY, skewed(), **OPTIONS))
    for method in BASELINES:
        assert shaped.filter(method=method)["size"][0] < plain.filter(method=method)["size"][0]
    assert "Privacy changes the interval width by +" in " ".join(findings(shaped, STUDY))


@pytest.mark.slow
def test_a_budget_that_is_refused_leaves_the_baselines_plain_and_not_called_private(tmp_path):
    study = STUDY.replace(epsilon=0.01)
    options = OPTIONS | {"baselines": ["fcp"]}
    after = fc.simulate(study, skewed(), out=tmp_path, **options)
    plain = fc.simulate(study, skewed(), **options | {"survey": False})
    assert after.filter(method="fcp")["size"].null_count() == 0
    assert after["size"].equals(plain["size"])
    assert "The hull, with no privacy," in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_hull_with_no_privacy_keeps_the_hulls_shape_when_the_study_is_pooled():
    def thresholds(guarantee, method):
        study = STUDY.replace(guarantee=guarantee, threshold_range=(1, 20))
        results = fc.simulate(study, skewed(), baselines=["fcp"], **OPTIONS)
        return results.filter(method=method)["threshold"].to_list()

    assert thresholds("pooled", "exact-hull") == thresholds("coverage", "exact-hull")
    assert thresholds("pooled", "fcp") != thresholds("coverage", "fcp")
