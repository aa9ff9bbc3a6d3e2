"""Each person weighs the same in a stratum. The seeded bounds are four deviations or more wide."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import norm

import fedcredal as fc
from fedcredal.assess.rechecking import recheck_sample
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.experiments.population import Population
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import pick_chances, picked
from simulations.benchmarks.people import ALERT, RECALL, patients, recall, sensitivity, volumes

TWO = ALERT.replace(
    classes=[0, 1, 2], per_class={"1": 0.1, "2": 0.1}, class_shares={"1": 0.25, "2": 0.75}
)


def law(study, outputs, labels, person, **columns):
    """Each row's chance, as the share of an even grid of draws that picks it."""
    rows = checked_rows(study, outputs, labels, person=person, **columns)
    chances, draws = pick_chances(study.task, rows), (np.arange(240) + 0.5) / 240
    times = Counter(k for u in draws for k in picked(rows.people, chances, np.full(rows.size, u)))
    return [times[row] / len(draws) for row in range(len(rows))]


def test_a_person_gives_a_row_of_the_class_or_else_any_row():
    found = law(ALERT, [0.5] * 7, [0, 0, 1, 0, 1, 0, 1], list("abababc"))
    assert found == [0, 1 / 3, 1 / 2, 1 / 3, 1 / 2, 1 / 3, 1]


def test_a_person_is_counted_in_a_class_with_one_chance_whatever_else_they_have():
    found = law(TWO, np.full((8, 3), 1 / 3), [1, 0, 1, 2, 2, 2, 0, 0], list("aabbbcdd"))
    assert found == [3 / 4, 0, 3 / 4, 1 / 8, 1 / 8, 1 / 4, 1 / 2, 1 / 2]
    assert [own.share for own in TWO.strata.listed] == pytest.approx([3 / 16, 3 / 16])


def test_a_person_is_shared_equally_among_the_groups_in_which_they_have_the_class():
    study = ALERT.replace(groups=["f", "m"])
    found = law(study, [0.5] * 6, [1, 1, 1, 1, 1, 0], list("aaaabb"), group=list("ffmxfm"))
    assert found == [1 / 4, 1 / 4, 1 / 2, 0, 1, 0]


@pytest.mark.parametrize("classes", [None, list("wxyz")], ids=["masks", "tags"])
def test_a_row_weighs_as_its_true_labels(classes):
    study = fc.Study(score="recall", classes=classes, unit="person", epsilon=1)
    truth = np.arange(4) < np.array([[1], [3], [0], [0], [0]])
    shape = (5, 4) if classes else (5, 2, 2)
    found = law(study, np.full(shape, 0.5), truth.reshape(shape), list("aaabb"))
    assert found == [1 / 4, 3 / 4, 0, 1 / 2, 1 / 2]


def test_a_pick_depends_on_that_persons_rows_alone_in_a_table_of_any_size():
    people = np.arange(300_000) // 3
    rows = picked(people, np.full(len(people), 1 / 3), np.resize([0, 0.5, 1 - 2**-53], 100_000))
    assert np.array_equal(rows, 3 * np.arange(100_000) + np.arange(100_000) % 3)


def test_only_shares_of_people_may_add_up_to_more_than_one():
    study = TWO.replace(class_shares={"1": 0.8, "2": 0.8})
    with pytest.raises(fc.InputError):
        study.replace(unit="row")


def seeded(study, generator, *table, person=None, change=lambda sample: sample):
    noise = SeededNoise(generator)
    sample = checked_rows(study, *table, person=person).sample(study, noise=noise)
    return fc.aggregate(study, [ReleaseQuestion(study=study).at("a").draw(change(sample), noise)])


@pytest.mark.parametrize("guarantee", ["coverage", "pooled"])
@pytest.mark.parametrize("hard_have_many", [True, False])
def test_the_sensitivity_is_of_people(hard_have_many, guarantee):
    generator, study = np.random.default_rng(0), ALERT.replace(guarantee=guarantee)
    *table, person = patients(generator, 20_000, hard_have_many)
    assert 0.88 < sensitivity(seeded(study, generator, *table, person=person)) < 0.935


def test_an_audit_and_a_recheck_show_a_rule_that_weighed_people_by_their_positive_rows():
    generator = np.random.default_rng(1)
    *table, person = patients(generator, 20_000, True)
    right = seeded(ALERT, generator, *table, person=person)
    wrong = seeded(
        ALERT, generator, *table, person=person, change=lambda own: replace(own, weights=None)
    )
    *table, person = patients(generator, 20_000, True)
    rows = checked_rows(ALERT, *table, person=person)
    for predictor in (right, wrong):
        result = fc.audit(predictor, *table, person=person)
        assert result.failed == (predictor is wrong)
        assert result.overall.sensitivity == pytest.approx(sensitivity(predictor), abs=0.03)
        cells = recheck_sample(predictor.rule(), rows, "table", None).one_row_each(SeededNoise(0))
        assert cells[cells < 2].mean() == pytest.approx(result.overall.sensitivity)


def test_those_who_drew_a_class_they_lack_are_in_no_stratum_in_a_release_and_a_simulation():
    labels, person = np.tile([1, 0, 0, 1, 2, 2], 4000), np.arange(24_000) // 3
    outputs = np.random.default_rng(0).dirichlet([1, 1, 1], len(labels))
    sample = checked_rows(TWO, outputs, labels, person=person).sample(TWO)
    table = {"label": labels, "person": person, "site": ["a"] * len(labels)}
    population = Population.of(TWO, table | dict(zip("012", outputs.T, strict=True)))
    [site] = population.sites(None, None, 0)
    drawn = site.draw(np.random.default_rng(0))[0]
    for values in (sample.one_row_each(SeededNoise(0)), population.scored.read(drawn)):
        shares = np.bincount(values[:, 1].astype(int) + 1) / len(values)
        assert shares == pytest.approx([1 / 8, 3 / 4, 1 / 8], abs=0.025)
    rows, people = site.whole(drawn)
    assert np.array_equal(person[rows], person[drawn][people])
    assert len(rows) == 3 * len(drawn)


@pytest.mark.slow
@pytest.mark.parametrize("hard_have_many", [True, False])
def test_slices_give_the_recall_of_whole_volumes(hard_have_many):
    generator, study = np.random.default_rng(2), RECALL.replace(unit="person")
    scans, person = volumes(generator, 2000, hard_have_many), np.arange(2000).repeat(12)
    slices = [part.reshape(-1, 3, 3) for part in scans]
    predictor = seeded(study, generator, *slices, person=person)
    assert 0.87 < recall(predictor) < 0.935
    whole = seeded(RECALL, generator, *(part.reshape(-1, 36, 3) for part in scans))
    assert recall(predictor) == pytest.approx(recall(whole), abs=0.04)
    audited = fc.audit(predictor, *slices, person=person).overall.coverage
    assert audited == pytest.approx(recall(predictor), abs=0.025)


@pytest.mark.parametrize("method", ["coverage", "local"])
def test_a_simulation_calibrates_and_measures_by_person(method):
    risks, labels, person = patients(np.random.default_rng(3), 20_000, True)
    table = {"1": risks, "label": labels, "person": person, "site": ["a"] * len(risks)}
    results = fc.simulate(ALERT, table, repeats=5)
    results = results.filter(method=method)
    true = norm.sf(logit(1 - results["threshold"].to_numpy())[:, None] - [-1.5, 0]).mean()
    assert 0.88 < true < 0.93
    assert results["coverage"].mean() == pytest.approx(true, abs=0.025)
