import numpy as np
import pytest

import fedcredal as fc
from fedcredal.experiments.sweeps import one_draw

GENERATOR = np.random.default_rng(0)
X = GENERATOR.uniform(1, 10, 24_000)
TABLE = {"prediction": X, "label": X * GENERATOR.lognormal(0, 0.4, len(X))}
TABLE["site"] = np.arange(len(X)) % 60
OPTIONS = {"baselines": False, "guarantee": "pooled", "rows": 60}


@pytest.fixture
def study(tmp_path):
    keepers = {name: fc.Keeper.create(tmp_path / name).public_key for name in "ab"}
    keys = {"threshold_range": (2, 8), "prediction_range": (1, 10), "keepers": keepers}
    return fc.Study(score="absolute", epsilon=1, guarantee="pooled", **keys)


def coverages(results):
    return results.filter(method="pooled")["coverage"].to_numpy().reshape(-1, 60).mean(axis=1)


@pytest.mark.slow
def test_keepers_keep_coverage_and_make_it_steadier(study):
    """The limits are over 4 standard errors from the mean."""
    kept = coverages(fc.simulate(study, TABLE, repeats=25, **OPTIONS))
    own = coverages(fc.simulate(study.replace(keepers=None), TABLE, repeats=25, **OPTIONS))
    assert 0.893 < kept.mean() < 0.912
    assert kept.std() < own.std()


@pytest.mark.parametrize("survey", [False, True])
def test_a_repeat_is_the_products_own_predictor_with_two_draws(study, survey, tmp_path):
    predictor = one_draw(study, TABLE, rows=60, survey=survey).predictor
    results = fc.simulate(study, TABLE, repeats=2, survey=survey, **OPTIONS)
    assert results.filter(method="pooled")["threshold"][0] == predictor.threshold()
    assert predictor.members["all sites"].size.draws == 2
    assert (predictor.study.shape is not None) == survey
    predictor.save(tmp_path / "predictor.json")
    assert fc.load(tmp_path / "predictor.json").threshold() == predictor.threshold()
