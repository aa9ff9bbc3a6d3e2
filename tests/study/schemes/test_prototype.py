import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.conformal.full import product_grid, prototype_conformal
from fedcredal.conformal.prototype import projected
from fedcredal.experiments import flights
from fedcredal.experiments.consortium import SeededNoise
from tests.steps import prepare, seeded_release, site_step

STUDY = fc.Study(score="prototype", features=["x", "y"], radius=5, epsilon=1)
GRID = product_grid(np.linspace(-3.5, 3.5, 15), np.linspace(-3.5, 3.5, 15))


def cloud(centre, count=2000):
    return np.random.default_rng(0).normal(centre, 0.6, (count, 2))


def predictor_for(study, sites, scorer=None):
    releases = [fc.release(study, sites[name], None, site=name, scorer=scorer) for name in sites]
    return fc.aggregate(study, releases, scorer=scorer)


def test_the_hull_holds_every_sites_full_conformal_credal_set(tmp_path):
    sites = {"west": cloud([-2, 0]), "east": cloud([2, 0])}
    predictor_for(STUDY, sites).save(tmp_path / "predictor.json")
    predictor = fc.load(tmp_path / "predictor.json")
    hull, exact = predictor.credal_set(GRID), []
    for name, points in sites.items():
        contour = prototype_conformal(projected(points, 5), GRID).contour()
        assert (predictor.contour(GRID, site=name) >= contour).all()
        exact.append(fc.CredalSet(contour).max_entropy())
    assert hull.contains(np.mean(exact, axis=0))
    assert (hull.ihdr(0.1) == (predictor.p_values(GRID) > 0.1)).all()
    assert (predictor.p_values([[-2, 0], [2, 0], [0, 3]]) > 0.1).tolist() == [True, True, False]
    assert predictor.p_values([[2, 0]], site="west")[0] <= 0.1


points = st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=8)


@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
@given(points, points)
def test_whatever_the_exact_contour_lifts_on_any_grid_is_lifted(data, grid):
    predictor = predictor_for(STUDY.replace(private=False), {"north": data})
    assert (predictor.contour(grid) >= prototype_conformal(data, grid).contour()).all()


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
def test_every_airline_is_covered(guarantee):
    # A coverage has a deviation of 0.014. Margins are four deviations: false alarms under 1e-3.
    study, noise = STUDY.replace(guarantee=guarantee), SeededNoise(0)
    generator = np.random.default_rng(0)
    sites = {
        name: generator.permutation(np.column_stack(rows) / 60)
        for name, rows in flights.sites("delay").items()
    }
    releases = [site_step(study, prepare(study, sites[s][:2000]), s, noise) for s in sites]
    predictor = fc.aggregate(study, releases)
    covered = []
    for name, rows in sites.items():
        own = predictor.p_values(rows[2000:], site=name)
        assert (predictor.p_values(rows[2000:]) >= own).all()
        covered.append((own > 0.1).mean())
    assert min(covered) > 0.844
    assert 0.883 < np.mean(covered) < 0.98


def test_a_far_outlier_keeps_its_direction():
    predictor = predictor_for(STUDY, {"north": cloud([0, 0])})
    assert (predictor.p_values([[1e300, -1e300], [50, 0]]) <= 0.1).all()


def test_a_frames_columns_are_matched_by_name_and_people_are_counted():
    frame = pd.DataFrame(cloud([2, 0]), columns=["x", "y"]).assign(person=np.arange(2000) // 2)
    release = fc.release(STUDY.replace(unit="person"), frame[["person", "y", "x"]], None, site="a")
    assert release.rows == 1000
    assert release.body.centre == pytest.approx((2, 0), abs=release.body.error + 0.1)


def test_an_embedding_is_named_in_the_study_and_supplied_locally(tmp_path):
    study = fc.Study(score="prototype", embedding="sum", dimension=1, radius=4, epsilon=1)

    def embedding(rows):
        return rows.sum(axis=1)

    predictor_for(study, {"north": cloud([0, 0])}, embedding).save(tmp_path / "predictor.json")
    with pytest.raises(fc.InputError, match="embedding"):
        fc.load(tmp_path / "predictor.json").p_values([[0, 0]])
    predictor = fc.load(tmp_path / "predictor.json", scorer=embedding)
    assert (predictor.p_values([[9, -9], [2, 2]]) > 0.1).tolist() == [True, False]
    with pytest.raises(fc.InputError, match="dimension"):
        predictor_for(study, {"north": cloud([0, 0])}, lambda rows: rows)
    with pytest.raises(fc.InputError, match="alone"):
        predictor_for(study, {"north": cloud([0, 0])}, lambda rows: rows[:, 0] - rows[:, 0].mean())


def test_a_small_site_is_refused_with_remedies_that_work():
    with pytest.raises(fc.TooFewRowsError, match='guarantee = "coverage"') as refusal:
        fc.release(STUDY, cloud([0, 0], 500), None, site="north")
    assert "pooled" not in str(refusal.value)


def test_a_centre_of_another_dimension_is_refused():
    release = fc.release(STUDY, cloud([0, 0]), None, site="north")
    body = release.body.model_copy(update={"centre": (0.0,)})
    with pytest.raises(fc.InputError, match="form"):
        fc.aggregate(STUDY, [release.model_copy(update={"body": body})])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: STUDY.replace(radius=None), "needs `radius`"),
        (lambda: STUDY.replace(features=None), "needs `features`"),
        (lambda: STUDY.replace(features=["x", "x"]), "listed twice"),
        (lambda: STUDY.replace(embedding="net"), "go together"),
        (lambda: STUDY.replace(guarantee="pooled"), "cannot be `pooled`"),
        (lambda: STUDY.replace(score="absolute"), "takes no `features`"),
        (lambda: prepare(STUDY, [[0, 0]], [1]), "takes no labels"),
        (lambda: prepare(STUDY, [[0, 0], [0, np.nan]]), "row 1.*missing"),
        (lambda: prepare(fc.Study(score="absolute", epsilon=1), [0]), "needs each row's label"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(fc.InputError, match=message):
        call()


@pytest.mark.parametrize("far", [25.0, 8.1, 1e3 / 3])
def test_points_beyond_the_radius_score_alike_when_they_calibrate_and_when_they_are_new(far):
    study = fc.Study(score="prototype", features=["x"], radius=7, epsilon=1, guarantee="coverage")
    points = np.full((3000, 1), far)
    releases = (seeded_release(study, points, None, "a", seed) for seed in range(40))
    assert np.mean([fc.aggregate(study, [r]).p_values(points[:1]) > 0.1 for r in releases]) >= 0.9
