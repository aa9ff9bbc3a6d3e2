import numpy as np
import pytest

import fedcredal as fc
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.frames import checked_rows
from tests.steps import seeded_release

STUDY = fc.Study(score="absolute", epsilon=1, guarantee="coverage")


def calibrated(study, sizes, generator):
    """Scores are uniform on [0, 1], so a threshold is its own coverage."""
    keys = {"group": "g"} if study.groups else {}
    study = study.replace(sites=sizes)
    releases = [
        seeded_release(study, [0] * n, generator.random(n), s, generator, **keys)
        for s, n in sizes.items()
    ]
    return fc.aggregate(study, releases)


def recheck(predictor, site, rows, generator, top=1.0, cohort=None):
    keys = {"group": "g"} if predictor.study.groups else {}
    new = checked_rows(predictor.study, [0] * rows, top * generator.random(rows), **keys)
    query = RecheckQuestion.of(predictor, 0.5).at(site, cohort)
    return query.draw(query.sample(new), SeededNoise(generator))


@pytest.mark.parametrize(
    ("keys", "sizes", "rows"),
    [
        ({}, {"a": 400}, 20_000),
        ({}, {"a": 20_000}, 60),
        ({"groups": ["g"], "group_shares": {"g": 1}}, {"a": 3000}, 400),
        ({"guarantee": "pooled", "threshold_range": (0.6, 1)}, {"a": 900, "b": 100}, 3000),
    ],
)
@pytest.mark.slow
def test_a_valid_predictor_seldom_raises_an_alarm(keys, sizes, rows):
    """Seeded. At a true rate of 1%, more than 7 alarms in 200 have a chance of 0.001."""
    generator, study, alarms = np.random.default_rng(0), STUDY.replace(**keys), 0
    for _ in range(200):
        predictor = calibrated(study, sizes, generator)
        alarms += bool(
            fc.monitor(predictor, [recheck(predictor, s, rows, generator) for s in sizes]).short
        )
    assert alarms <= 7


@pytest.mark.slow
def test_a_fall_to_80_percent_at_one_of_ten_sites_is_found_nine_times_in_ten():
    generator, sizes = np.random.default_rng(0), dict.fromkeys("abcdefghij", 2000)
    predictor, found, inside = calibrated(STUDY, sizes, generator), [], []
    tops = {"c": predictor.threshold() / 0.8}
    for _ in range(100):
        result = fc.monitor(
            predictor, [recheck(predictor, s, 800, generator, tops.get(s, 1)) for s in sizes]
        )
        found.append(result.short == ("c",))
        inside.append(result.verdicts[2].interval[0] <= 0.8 <= result.verdicts[2].interval[1])
    assert np.mean(found) >= 0.9
    assert np.mean(inside) >= 0.88


def test_a_pool_is_judged_as_a_whole_and_its_absent_sites_are_named():
    generator, sizes = np.random.default_rng(0), dict.fromkeys("abcde", 400)
    study = STUDY.replace(guarantee="pooled", threshold_range=(0.6, 1))
    predictor = calibrated(study, sizes, generator)
    rechecks = [recheck(predictor, site, 300, generator, top=1.5) for site in sizes]
    assert fc.monitor(predictor, rechecks).short == ("all sites",)
    partial = fc.monitor(predictor, rechecks[:2])
    assert (partial.short, partial.unclear, partial.absent) == ((), ("all sites",), tuple("cde"))
    dead = fc.monitor(predictor, [recheck(predictor, s, 300, generator, top=1e9) for s in "abc"])
    assert (dead.short, dead.absent) == (("all sites",), ("d", "e"))


def test_rechecks_that_do_not_belong_are_refused():
    generator = np.random.default_rng(0)
    first, other = (calibrated(STUDY.replace(name=name), {"a": 900}, generator) for name in "xy")
    made = recheck(first, "a", 500, generator)
    with pytest.raises(fc.InputError, match="another predictor"):
        fc.monitor(other, [made])
    with pytest.raises(fc.InputError, match="more than one"):
        fc.monitor(first, [made, made])
