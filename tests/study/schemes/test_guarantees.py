"""Coverage and the superset property, through the site's and the server's steps."""

import numpy as np
import pytest
from scipy.special import softmax

import fedcredal as fc
from fedcredal.conformal.contour import exact_contour
from fedcredal.experiments.consortium import SeededNoise
from tests.steps import prepare, site_step

SCORES = ["lac", "aps", "raps", "absolute", "normalized", "cqr", "custom:margin"]
DRAWS = 120


def margin(outputs, labels):
    return outputs.max(axis=1) - outputs[np.arange(len(labels)), labels]


def study_for(score, **keys):
    classes = None if score in ("absolute", "normalized", "cqr") else range(4)
    return fc.Study(**{"score": score, "classes": classes, "epsilon": 2} | keys)


def scorer_for(study):
    return margin if study.score == "custom:margin" else None


def rows(study, size, hardness, generator):
    """Outputs and labels at a site where the model is `hardness` times worse than it thinks."""
    if study.classes:
        logits = 2 * generator.normal(size=(size, 4)) + [1, 0, 0, -0.5]
        labels = (logits / hardness + generator.gumbel(size=(size, 4))).argmax(axis=1)
        return softmax(logits, axis=1), labels
    centre, scale = generator.normal(size=size), generator.uniform(0.5, 2, size)
    columns = {"absolute": [centre], "normalized": [centre, scale]}
    outputs = columns.get(study.score, [centre - 2 * scale, centre + 2 * scale])
    return np.column_stack(outputs), centre + hardness * scale * generator.normal(size=size)


def covered(predictor, outputs, labels):
    if predictor.study.classes:
        return predictor.predict_set(outputs)[np.arange(len(labels)), labels]
    low, high = predictor.predict_interval(outputs).T
    return (low <= labels) & (labels <= high)


def simulated(study, sites, noise):
    scorer = scorer_for(study)
    releases = [
        site_step(study, prepare(study, *data, scorer=scorer), name, noise)
        for name, data in sites.items()
    ]
    return fc.aggregate(study, releases, scorer=scorer)


def assert_near_or_above(coverages, most):
    """The mean is within 5 standard errors of 0.9 or above: false alarms are below 1e-6."""
    mean, error = np.mean(coverages, axis=0), np.std(coverages, axis=0) / np.sqrt(len(coverages))
    assert (mean + 5 * error >= 0.9).all()
    assert mean.min() <= most


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.slow
def test_every_site_is_covered_and_the_hardest_not_by_much(score, guarantee):
    study, generator = study_for(score, guarantee=guarantee), np.random.default_rng(0)
    hardness, coverages = {"easy": 0.7, "hard": 1.6}, []
    for _ in range(DRAWS):
        sites = {name: rows(study, 800, h, generator) for name, h in hardness.items()}
        predictor = simulated(study, sites, SeededNoise(generator))
        fresh = [rows(study, 2000, h, generator) for h in hardness.values()]
        coverages.append([covered(predictor, *data).mean() for data in fresh])
    assert_near_or_above(coverages, most=0.925 if guarantee == "superset" else 0.91)
    assert predictor.binding_site == "hard"


@pytest.mark.parametrize("score", SCORES)
def test_a_real_superset_release_is_never_below_the_exact_contour(score):
    study = study_for(score)
    outputs, labels = rows(study, 1000, 1.0, np.random.default_rng(1))
    scores = prepare(study, outputs, labels, scorer=scorer_for(study)).values
    points = np.concatenate([scores, np.nextafter(scores, np.inf), [-np.inf, np.inf]])
    for _ in range(10):
        release = fc.release(study, outputs, labels, site="a", scorer=scorer_for(study))
        assert (release.contour(points) >= exact_contour(scores)(points)).all()
        assert release.contour(scores.max()) == 0.1


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
@pytest.mark.slow
def test_each_class_is_covered_under_per_class(guarantee):
    study = study_for("lac", per_class=True, guarantee=guarantee)
    generator, coverages = np.random.default_rng(0), []
    for _ in range(DRAWS):
        predictor = simulated(study, {"a": rows(study, 3000, 2, generator)}, SeededNoise(generator))
        outputs, labels = rows(study, 4000, 2, generator)
        coverages.append(
            np.bincount(labels, covered(predictor, outputs, labels)) / np.bincount(labels)
        )
    assert_near_or_above(coverages, most=0.925)


def test_each_class_gets_a_superset_and_an_unseen_class_is_in_every_set():
    study = study_for("lac", per_class=True, levels=[0.1, 0.3])
    outputs, labels = rows(study, 9000, 1, np.random.default_rng(0))
    outputs, labels = outputs[labels != 2], labels[labels != 2]
    release, points = fc.release(study, outputs, labels, site="a"), np.linspace(0, 1, 5001)
    for label, released in enumerate(release.contour(points).T):
        assert (released >= exact_contour(1 - outputs[labels == label, label])(points)).all()
    with pytest.warns(fc.FedcredalWarning, match="class '2'"):
        sets = fc.aggregate(study, [release]).predict_set(outputs)
    assert sets[:, 2].mean() > 0.99 > sets[:, 0].mean()


def test_people_count_once_however_many_rows_they_have():
    study, generator = study_for("absolute", unit="person"), np.random.default_rng(0)
    coverages = []
    for _ in range(DRAWS):
        # Half the people have ten easy rows, of which the first is the easiest.
        person = np.concatenate([np.arange(400), np.tile(np.arange(400, 800), 10)])
        labels = generator.random(4400) * np.repeat([2, 0.1, 2], [400, 400, 3600])
        sample = prepare(study, np.zeros(4400), labels, person=person)
        release = site_step(study, sample, "a", SeededNoise(generator))
        threshold = release.contours()[0].threshold(0.1)
        coverages.append(0.95 * threshold / 2 + 0.05)
    assert release.rows == 800
    assert_near_or_above(coverages, most=0.925)


def test_a_person_with_many_extreme_rows_moves_the_mechanisms_input_by_one_row():
    study = study_for("absolute", unit="person")
    person = [*range(599), *["599", 599.0, " 599"] * 100]
    sample = prepare(study, np.zeros(899), [1] * 599 + [1e6] * 300, person=person)
    kept = sample.one_row_each(SeededNoise(0))
    assert sorted(kept) == [1] * 599 + [1e6]
    assert (
        fc.release(study, np.zeros(899), np.ones(899), site="a", person=person).body.thresholds[0]
        >= 1
    )


def test_the_unit_must_match_the_rows():
    with pytest.raises(fc.InputError, match='unit = "person"'):
        fc.release(study_for("absolute"), [0, 0], [0, 1], site="a", person=["p", "p"])
    with pytest.raises(fc.InputError, match="`person`"):
        fc.release(study_for("absolute", unit="person"), [0], [0], site="a")


def test_a_score_function_that_looks_at_other_rows_is_refused():
    def standardised(outputs, labels):
        return (labels - outputs[:, 0]) / np.abs(labels).max()

    study = fc.Study(score="custom:z", epsilon=1)
    with pytest.raises(fc.InputError, match="alone"):
        fc.release(study, np.zeros(900), np.arange(1, 901), site="a", scorer=standardised)


@pytest.mark.parametrize("guarantee", ["superset", "coverage", "pooled"])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e12])
@pytest.mark.parametrize("digits", [0, 9])
def test_any_unit_and_heavy_ties_need_no_settings(guarantee, unit, digits):
    study, generator = study_for("absolute", guarantee=guarantee), np.random.default_rng(0)
    labels = generator.exponential(size=5000).round(digits) * unit
    predictor = simulated(study, {"a": (np.zeros(5000), labels)}, SeededNoise(0))
    most = 1.3 if guarantee == "pooled" else 1.03  # A pool has few knots so far from 1.
    assert np.quantile(labels, 0.89) <= predictor.threshold() <= most * np.quantile(labels, 0.92)


@pytest.mark.parametrize("private", [False, True])
def test_labels_whose_score_rounds_down_onto_a_threshold_stay_in_the_interval(private):
    """0.1 + 0.9 rounds to 1, which is a knot at this size, and -0.9 + 1 < 0.1."""
    study = study_for("cqr", epsilon=1, guarantee="coverage", private=private)
    outputs, labels = np.tile([-1.5, -0.9], (242, 1)), np.full(242, 0.1)
    predictor = simulated(study, {"a": (outputs, labels)}, SeededNoise(0))
    assert covered(predictor, outputs, labels).all()


@pytest.mark.parametrize("sharpness", [1, 5, 12])
def test_an_over_confident_model_needs_no_settings(sharpness):
    study = study_for("lac")
    outputs, labels = rows(study, 5000, 2, np.random.default_rng(0))
    outputs = softmax(sharpness * np.log(outputs), axis=1)
    predictor = simulated(study, {"a": (outputs, labels)}, SeededNoise(0))
    assert 0.9 <= covered(predictor, outputs, labels).mean() <= 0.91


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
def test_a_small_site_is_told_what_would_work_and_that_works(guarantee):
    study = study_for("absolute", epsilon=1, guarantee=guarantee)
    outlook = fc.plan(study, 150).outlooks[0]
    needed, epsilon = outlook.least_rows, outlook.least_epsilon

    def attempt(study, size):
        return fc.release(study, np.zeros(size), np.arange(size), site="a")

    with pytest.raises(fc.TooFewRowsError, match=f"at least {needed} rows"):
        attempt(study, 150)
    [riskier] = [a.changes for a in fc.plan(study, needed - 1).alternatives if "risk" in a.changes]
    assert attempt(study, needed).epsilon == attempt(study.replace(**riskier), needed - 1).epsilon
    assert attempt(study.replace(epsilon=epsilon), 150).epsilon == epsilon
    with pytest.raises(fc.TooFewRowsError, match="'b'"):
        attempt(study.replace(sites={"a": 5000, "b": 150}), 5000)
