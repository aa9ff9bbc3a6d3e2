import datetime
import json

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.stored.envelope import MOST_BYTES, enveloped
from fedcredal.study.schemes.ladder import Steps
from tests.steps import prepare, site_step

STUDY = fc.Study(score="lac", classes=["flu", "cold", "covid"], epsilon=1, sites=["a", "b", "c"])
PROBA = np.random.default_rng(0).dirichlet([1, 1, 1], 6000)
SITES = {
    "a": (PROBA[:550], PROBA[:550].argmax(axis=1)),
    "b": (PROBA[:2000], np.arange(2000) % 3),
    "c": (PROBA, PROBA.argmax(axis=1)),
}


def sample(study, site):
    outputs, labels = SITES[site]
    return prepare(study, outputs, np.array(study.classes)[labels])


def releases_for(study):
    return [site_step(study, sample(study, site), site, SeededNoise(0)) for site in SITES]


RELEASES = releases_for(STUDY)
PREDICTOR = fc.aggregate(STUDY, RELEASES)


@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
@pytest.mark.parametrize("keys", [{}, {"private": False}, {"per_class": True, "epsilon": 8}])
@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.25, 0.5])
def test_the_region_is_the_hulls_ihdr_and_the_union_of_the_sites_regions(keys, alpha):
    study = STUDY.replace(**keys)
    predictor = fc.aggregate(study, releases_for(study))
    sets = predictor.predict_set(PROBA[:50], alpha=alpha)
    own = [predictor.predict_set(PROBA[:50], alpha=alpha, site=site) for site in SITES]
    assert (sets == np.any(own, axis=0)).all()
    assert (sets == (predictor.contour(PROBA[:50]) > alpha)).all()
    assert (sets == [predictor.credal_set(row).ihdr(alpha) for row in PROBA[:50]]).all()


def test_the_bounds_name_the_widest_site_and_what_is_left_out():
    assert PREDICTOR.binding_site == "b"
    assert "Site b " in PREDICTOR.summary()
    for bound in PREDICTOR.bounds:
        own = {r.site: r.contours()[0].threshold(bound.level) for r in RELEASES}
        threshold = np.inf if bound.threshold is None else bound.threshold
        assert threshold == own[bound.site] == max(own.values())
        above = [r.contour(np.nextafter(threshold, 2)) for r in RELEASES if threshold < np.inf]
        assert bound.left_out == max(above, default=0) <= bound.level


def test_a_lying_site_cannot_shrink_anothers_region():
    lie = RELEASES[0].model_copy(update={"body": Steps(levels=[1e-9], thresholds=[-1e300])})
    sets = fc.aggregate(STUDY, [lie, *RELEASES[1:]]).predict_set(PROBA)
    assert (sets >= PREDICTOR.predict_set(PROBA, site="b")).all()


def test_an_alpha_that_was_not_released_gets_a_wider_region_and_a_warning():
    with pytest.warns(fc.FedcredalWarning, match=r"0\.2"):
        between = PREDICTOR.predict_set(PROBA, alpha=0.25, site="c")
    assert (between == PREDICTOR.predict_set(PROBA, alpha=0.2, site="c")).all()
    with pytest.warns(fc.FedcredalWarning, match="everything"):
        assert PREDICTOR.predict_set(PROBA, alpha=0.05).all()


@pytest.mark.parametrize(
    ("releases", "message"),
    [
        ([], "no releases"),
        (RELEASES[:2], "'c'"),
        ([*RELEASES, RELEASES[0]], "more than one.*'a'"),
        (releases_for(STUDY.replace(name="other")), "another study"),
        ([r.model_copy(update={"simulated": r.site == "b"}) for r in RELEASES], "Simulated: 'b'"),
        ([RELEASES[0].model_copy(update={"site": "d"})], "'d'"),
        ([RELEASES[0].model_copy(update={"epsilon": None})], "form"),
        (["a.json"], "Release"),
        (RELEASES[0], "list"),
    ],
)
def test_aggregate_refuses_what_would_void_the_guarantee(releases, message):
    with pytest.raises(fc.InputError, match=message):
        fc.aggregate(STUDY, releases)


def test_a_path_is_not_taken_for_a_study():
    with pytest.raises(fc.InputError, match="Study"):
        fc.aggregate("study.toml", RELEASES)
    with pytest.raises(fc.InputError, match="Study"):
        fc.release("study.toml", *SITES["a"], site="a")


def test_a_pool_that_is_too_small_for_its_noise_is_pointed_out():
    study = STUDY.replace(guarantee="pooled", epsilon=0.2, sites={"a": 550, "b": 2000, "c": 6000})
    with pytest.warns(fc.FedcredalWarning) as caught:
        fc.aggregate(study, releases_for(study)[:1], without=["b", "c"])
    assert "550 rows" in str(caught[0].message)


def test_going_on_without_a_site_is_explicit_and_recorded(tmp_path):
    fc.aggregate(STUDY, RELEASES[:2], without=["c"]).save(tmp_path / "p.json")
    assert fc.load(tmp_path / "p.json").missing == ("c",)
    with pytest.raises(fc.InputError, match="not 'cc'"):
        fc.aggregate(STUDY, RELEASES[:2], without=["cc"])


def test_studies_releases_and_predictors_are_the_same_after_saving(tmp_path):
    for value, load in ((STUDY, fc.Study.load), (RELEASES[0], fc.load), (PREDICTOR, fc.load)):
        value.save(tmp_path / "file")
        assert load(tmp_path / "file") == value
        assert (tmp_path / "file").stat().st_size < 5000
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_file_that_was_only_reformatted_on_its_way_still_opens(tmp_path):
    text = json.dumps(json.loads(RELEASES[0].to_json()), indent="\t", sort_keys=True)
    (tmp_path / "r.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fc.load(tmp_path / "r.json") == RELEASES[0]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    RELEASES[0].save(tmp_path / "r.json")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(fc.InputError, match="No space left"):
        RELEASES[1].save(tmp_path / "r.json")
    assert [fc.load(path) for path in tmp_path.iterdir()] == [RELEASES[0]]


def resealed(**body):
    content = RELEASES[1].model_dump(mode="json")
    return enveloped("release", content | {"body": content["body"] | body})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PREDICTOR.to_json()[:-30], "truncated"),
        ("[" * 100_000, "JSON"),
        ("[1]", "not a fedcredal"),
        (PREDICTOR.to_json().replace('"alpha": 0.1', '"alpha": 0.2'), "edited"),
        (RELEASES[0].to_json().replace('"version": 2', '"version": 3'), "Upgrade"),
        (resealed(levels=[0.1, 0.2], thresholds=[0.1, 0.9]), "thresholds must not"),
        (resealed(levels=[0.1], thresholds=[]), "one threshold"),
        (resealed(levels=[0.1], thresholds=[np.nan]), "finite"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(fc.InputError, match=message):
        fc.load(tmp_path / "f.json")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "f.json").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(fc.InputError, match="too large"):
        fc.load(tmp_path / "f.json")


def test_a_rare_class_that_is_as_good_as_in_every_set_is_reported():
    study = fc.Study(score="lac", classes=["well", "ill"], private=False, per_class=True)
    risks, labels = np.append(np.full(100, 0.0), np.full(20, 9e-16)), ["well"] * 100 + ["ill"] * 20
    with pytest.warns(fc.FedcredalWarning, match="'ill'"):
        fc.aggregate(study, [fc.release(study, risks, labels, site="a")])


def test_a_release_is_dated_and_an_old_one_is_pointed_out():
    study = fc.Study(score="absolute", epsilon=1)
    release = fc.release(study, [0] * 900, range(900), site="a")
    assert abs((release.made - datetime.date.today()).days) <= 1
    old = release.model_copy(update={"made": datetime.date(2020, 5, 1)})
    with pytest.warns(fc.FedcredalWarning, match=r"a \(2020-05-01\)"):
        fc.aggregate(study, [old])


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_many_rows_at_once_get_the_sets_that_they_get_in_small_batches(score):
    proba = np.random.default_rng(0).dirichlet([0.05] * 300, 4000)
    study = fc.Study(score=score, classes=range(300), private=False)
    predictor = fc.aggregate(study, [fc.release(study, proba, proba.argsort()[:, -9], site="a")])
    batches = [predictor.predict_set(batch) for batch in np.split(proba, 40)]
    assert (predictor.predict_set(proba) == np.concatenate(batches)).all()
    proba[3000, 0] = np.nan
    with pytest.raises(fc.InputError, match="row 3000"):
        predictor.predict_set(proba)
