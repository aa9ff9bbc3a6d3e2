import numpy as np
import pytest

import fedcredal as fc
from fedcredal.experiments.summaries import by_cell

STUDY = fc.Study(score="absolute", epsilon=1, guarantee="coverage", prediction_range=(1, 10))


def table(kind, sites=4, rows=4000):
    generator = np.random.default_rng(0)
    x, site = generator.uniform(1, 10, sites * rows), np.arange(sites).repeat(rows)
    labels = {
        "growing": x * generator.lognormal(0, 0.5 + 0.03 * site),
        "plain": x + generator.normal(size=len(x)),
        "zeros": generator.poisson(x / 3 * generator.exponential(size=len(x))) * 3.0,
    }
    return {"site": site, "prediction": x, "label": labels[kind], "group": np.arange(len(x)) % 2}


def widths(study, data, repeats=12, **keys):
    """With no survey, and with one. Each check of coverage has a false-alarm rate of 0.001."""
    found = []
    for survey in (False, True):
        options = {"guarantee": study.guarantee, "baselines": False, "repeats": repeats}
        results = fc.simulate(study, data, survey=survey, **options, **keys)
        [cell] = by_cell(results).filter(method=study.guarantee).to_dicts()
        assert cell["sites_short"] == 0
        found.append(cell["size"])
    return found


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"guarantee": "superset"},
        {"prediction_range": (-8, 19)},
        {"side": "upper", "label_range": (0, np.inf)},
        {"groups": [0, 1], "group_shares": {0: 0.5}, "epsilon": 2},
        {
            "sites": {"0": 3000, "1": 1500, "2": 400, "3": 300},
            "pools": {"p": ["2", "3"]},
            "threshold_range": (3, 15),
        },
    ],
)
@pytest.mark.slow
def test_a_shape_narrows_skewed_growing_errors_and_every_member_stays_covered(keys):
    before, after = widths(STUDY.replace(**keys), table("growing"))
    assert after < (1.03 if "side" in keys else 0.9) * before


def test_counts_with_many_zeros_gain_too():
    before, after = widths(STUDY, table("zeros"))
    assert after < 0.9 * before


def test_with_nothing_to_learn_the_plain_score_is_kept_and_little_is_lost():
    data = table("plain")
    refined = fc.refine(STUDY, public=(data["prediction"], data["label"], data["site"]))
    assert refined.shape is None
    assert refined.threshold_range[0] < 1.645 < refined.threshold_range[1]
    before, after = widths(STUDY, data, rows=2000)
    assert after < 1.04 * before


def test_a_shape_survives_its_file_and_voids_releases_for_the_plain_score(tmp_path):
    data = table("growing")
    shaped = fc.refine(STUDY, public=(data["prediction"], data["label"]))
    shaped.save(tmp_path / "study.toml")
    assert fc.Study.load(tmp_path / "study.toml") == shaped
    assert shaped.fingerprint != shaped.replace(shape=None).fingerprint


@pytest.mark.parametrize(
    ("side", "expected"),
    [(None, [[0, 6], [2, 12]]), ("upper", [[0, 6], [0, 12]]), ("lower", [[0, 12], [2, 12]])],
)
def test_intervals_are_cut_to_the_labels_range_and_may_have_one_side(side, expected):
    study = fc.Study(score="absolute", private=False, label_range=(0, 12), side=side)
    predictor = fc.aggregate(study, [fc.release(study, [6] * 20, [1, 11] * 10, site="a")])
    assert predictor.predict_interval([1, 7]).tolist() == expected
    with pytest.raises(fc.InputError, match="label_range"):
        fc.release(study, [6, 6], [1, -1], site="a")


@pytest.mark.parametrize("kind", ["huge", "tiny", "two peaks", "ratings"])
@pytest.mark.slow
def test_errors_that_the_bins_cannot_resolve_get_no_harmful_shape(kind):
    data, generator = table("plain"), np.random.default_rng(1)
    x, normal = data["prediction"], generator.normal(size=16_000)
    data["label"] = {
        "huge": x + 200 * generator.standard_t(4, 16_000),
        "tiny": x + 0.005 * normal,
        "two peaks": x + 6 * generator.choice([-1, 1], 16_000) + 0.6 * normal,
        "ratings": 12.0 * generator.integers(5, size=16_000) - 18,
    }[kind]
    before, after = widths(STUDY, data, rows=2000)
    assert after < 1.04 * before
