"""All-clears, weights, censoring and changes. Every draw is seeded, unless a test says not."""

from itertools import product

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.assess.monitor import monitoring_of
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.noise import rate_of
from fedcredal.privacy.sharing import Sharing
from fedcredal.site.rows import Sample
from simulations.benchmarks.lives import (
    Drawn,
    calibrated,
    fallen_pool,
    is_all_clear,
    rechecked,
    twice_missed,
)
from tests.assess.alerts import ALERT, alert, risks


@pytest.fixture
def keepers(tmp_path):
    return [fc.Keeper.create(tmp_path / name) for name in "xy"]


def keys(keepers):
    return {keeper.path.name: keeper.public_key for keeper in keepers}


def share_of(keeper, document):
    with keeper._opened(write=False) as database:
        return keeper._share(keeper._own_key(database), document)


@pytest.mark.slow
@pytest.mark.parametrize("name", twice_missed(None))
def test_an_all_clear_is_rare_while_twice_the_target_is_missed(name, keepers):
    """At a true rate of 5%, more than 9 in 60 have a chance of 0.001."""
    results = twice_missed(keys(keepers))[name].results(np.random.default_rng(0), 60)
    assert sum(map(is_all_clear, results)) <= 9


def test_keepers_find_a_small_fall_although_volumes_swing(keepers):
    """At a true rate of 95%, fewer than 32 in 40 have a chance of 0.0002."""
    results = fallen_pool(keys(keepers)).results(np.random.default_rng(0), 40)
    assert sum(bool(result.short) for result in results) >= 32


def test_a_sound_pool_is_clear_although_its_large_sites_miss_most(keepers):
    """If 1% raise an alarm, more than 3 in 40 have a chance of 0.001."""
    setting = Drawn([1000] * 3 + [200] * 3, [0.19] * 3 + [0.01] * 3, keys(keepers))
    assert sum(map(is_all_clear, setting.results(np.random.default_rng(0), 40))) >= 37


@pytest.mark.parametrize("groups", [None, ["g"]])
def test_censored_rows_raise_no_alarm_and_widen_the_interval(groups):
    generator, group = np.random.default_rng(0), {"group": "g"} if groups else {}
    shares = {"groups": groups, "group_shares": {"g": 1}} if groups else {}
    study = fc.Study(score="absolute", epsilon=1, horizon=30, **shares)
    table = {"outputs": np.full(20_000, 10), **group}
    first, times = generator.uniform(5, 15, (2, 20_000))
    predictor = calibrated(study, {"a": table | {"labels": first}}, generator)
    censored = generator.random(20_000) < 0.09
    table |= {"labels": np.where(censored, 1, times), "censored": censored}
    with pytest.warns(fc.FedcredalWarning):
        [verdict] = monitoring_of(
            predictor, rechecked(predictor, 1, {"a": table}, generator)
        ).verdicts
    assert not verdict.short
    assert verdict.undetermined == pytest.approx(0.09, abs=0.01)
    assert verdict.interval[0] < 0.83 < 0.9 < verdict.interval[1]


@pytest.mark.parametrize("guarantee", ["pooled", "coverage"])
def test_a_change_in_the_risks_is_reported_with_no_labels(guarantee):
    """If 1% report a change that is not there, more than 2 in 20 have a chance of 0.001."""
    predictor = alert("a", 10_000, ALERT.replace(guarantee=guarantee))
    generator, found = np.random.default_rng(1), {0.5: [], 1: [], 2: []}
    for factor, _ in product(found, range(20)):
        batches = []
        for quarter, times in enumerate([factor] if guarantee == "pooled" else [1, factor]):
            table = risks(generator, 3000)
            table["outputs"] = np.minimum(times * table["outputs"], 1)
            batches += rechecked(predictor, quarter, {"a": table}, generator, labelled=False)
        result = monitoring_of(predictor, batches)
        found[factor].append(result.verdicts[-1].shifted if result.changed else None)
    assert found[0.5] == ["fallen"] * 20
    assert found[2] == ["risen"] * 20
    assert found[1].count(None) >= 18


def test_the_keepers_noise_covers_what_a_weighted_row_can_move(keepers):
    """It is exact: the sealed shares are opened and added up."""
    predictor = alert("ab", 5000, ALERT.replace(keepers=keys(keepers)))
    question, noise = RecheckQuestion.of(predictor, 0.5), SeededNoise(np.random.default_rng(0))
    other = question.at("b").draw(Sample(np.zeros(5000)), noise)
    tables = []
    for cell in range(-1, 4):
        made = question.at("a").draw(Sample(np.append(np.zeros(999), cell)), noise)
        shares = [share_of(keeper, made) for keeper in keepers]
        tables.append(Sharing().signed(Sharing().added(shares, 2)))
    moved = max(np.abs(a - b).sum() for a, b in product(tables, tables))
    assert moved == 2 * made.weight == 10 * other.weight
    with pytest.raises(fc.InputError):
        keepers[0].tally([made.model_copy(update={"weight": 1}), other])
    [added] = keepers[0].tally([made, other]).sums
    assert 0.499 < moved * rate_of(added.epsilon, 4) <= 0.5
