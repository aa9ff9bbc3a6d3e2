import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.data import files as databases
from fedcredal.privacy import sharing
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.server.aggregation import gather
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.tally import Sum

SITES = [f"clinic {k}" for k in range(12)]


@pytest.fixture
def keepers(tmp_path):
    return [fc.Keeper.create(tmp_path / f"{name}.keeper") for name in ("north", "south")]


@pytest.fixture
def study(keepers):
    return fc.Study(
        score="absolute",
        epsilon=1,
        guarantee="pooled",
        threshold_range=(50, 200),
        sites=dict.fromkeys(SITES, 100),
        keepers={"north": keepers[0].public_key, "south": keepers[1].public_key},
    )


@pytest.fixture
def releases(study):
    return [released(study, site) for site in SITES]


def released(study, site, **options):
    return fc.release(study, [0] * 100, range(100), site=site, **options)


def tallied(keepers, documents, **options):
    return [*documents, *(keeper.tally(documents, **options) for keeper in keepers)]


def test_the_total_is_the_exact_counts_and_one_draw_a_keeper(study, keepers, releases, monkeypatch):
    rates = []
    monkeypatch.setattr(OpenDPNoise, "laplace", lambda _, r, n: rates.append(r) or np.ones(n, int))
    [batch] = gather(ReleaseQuestion(study=study), tallied(keepers, releases))
    knots = study.scheme.spans[0].knots(batch.counts.size)
    above = np.cumsum(batch.counts[0] - 2)
    assert above.tolist() == [*(12 * (np.arange(100) > knots[:, None]).sum(axis=1)), 1200]
    assert rates == pytest.approx([0.5, 0.5])
    assert batch.epsilons == (1, 1)


def test_a_sealed_release_holds_no_counts_and_a_predictor_no_shares(
    study, keepers, releases, tmp_path
):
    assert '"counts"' not in releases[0].to_json()
    with pytest.raises(fc.InputError, match="sealed"):
        releases[0].contour([1])
    files = [tmp_path / f"{k}.json" for k in range(14)]
    for item, file in zip(tallied(keepers, releases), files, strict=True):
        item.save(file)
    predictor = fc.aggregate(study, map(fc.load, files))
    predictor.save(tmp_path / "predictor.json")
    assert releases[0].sealed.shares[0] not in predictor.to_json()
    again = fc.load(tmp_path / "predictor.json")
    assert again.threshold() == predictor.threshold()
    assert again.to_json() == predictor.to_json()
    assert again.members["all sites"].size.draws == 2


def test_the_noise_is_at_the_least_epsilon(study, keepers):
    study = study.replace(site_epsilon={SITES[3]: 0.8})
    [added] = keepers[0].tally([released(study, site) for site in SITES]).sums
    assert added.epsilon == 0.8


def test_a_stored_sum_is_given_again_even_to_callers_at_once(keepers, releases):
    with ThreadPoolExecutor(4) as pool:
        tallies = list(pool.map(lambda _: fc.Keeper(keepers[0].path).tally(releases), range(4)))
    assert len({tally.to_json() for tally in tallies}) == 1


def test_a_share_is_never_in_a_second_batch(keepers, releases):
    keepers[0].tally(releases[:6])
    for batch in (releases[:5], releases[5:]):
        with pytest.raises(fc.InputError, match="tallied"):
            keepers[0].tally(batch)
    with pytest.raises(fc.InputError, match="twice"):
        keepers[1].tally([releases[0], releases[0]])


@pytest.mark.parametrize(
    "change",
    [{"site": "other"}, {"epsilon": 50.0}, {"study": "0" * 64}, {"rows": 7}, {"cohort": "Q2"}],
)
def test_a_relabelled_share_does_not_open_and_nothing_is_recorded(keepers, releases, change):
    with pytest.raises(fc.InputError, match="does not open"):
        keepers[0].tally([releases[0].model_copy(update=change)], anyway=True)
    assert len(keepers[0].tally(releases).sums) == 1


@pytest.mark.parametrize("change", [{"identifier": "0" * 32}, {"pool": "other"}])
def test_a_share_cannot_be_replayed_under_another_identifier(keepers, releases, change):
    keepers[0].tally(releases)
    sealed = releases[0].sealed.model_copy(update=change)
    with pytest.raises(fc.InputError, match="does not open"):
        keepers[0].tally([releases[0].model_copy(update={"sealed": sealed})], anyway=True)


def test_answers_to_two_questions_are_not_added(study, keepers, releases):
    with pytest.raises(fc.InputError, match="another question"):
        keepers[0].tally([releases[0], released(study.replace(name="other"), SITES[1])])


def test_keepers_that_met_a_late_site_at_different_times_still_agree(study, keepers, releases):
    early = keepers[0].tally(releases[:-1])
    predictor = fc.aggregate(study, [early, *tallied(keepers, releases, anyway=True)])
    assert predictor.members["all sites"].size.draws == 3


def test_a_site_may_add_its_own_noise_or_drop_out(study, keepers, releases):
    unsealed = released(study, SITES[0], own_noise=True)
    predictor = fc.aggregate(
        study, tallied(keepers, [unsealed, *releases[1:-1]]), without=SITES[-1:]
    )
    assert unsealed.sealed is None
    assert predictor.members["all sites"].size.draws == 3


def test_a_wrong_missing_or_mismatched_tally_gives_no_predictor(study, keepers, releases, tmp_path):
    early = keepers[1].tally(releases[:6])
    north, south = (keeper.tally(releases, anyway=True) for keeper in keepers)
    zeros = north.sums[0].model_copy(update={"total": Sum.spelled(0 * north.sums[0].table)})
    stranger = fc.Keeper.create(tmp_path / "stranger").public_key
    for tallies, cause in [
        ([], "no tally from"),
        ([north, north], "'south'"),
        ([north, early], "lacks .*'clinic 6'"),
        ([north.model_copy(update={"sums": (zeros,)}), south], "do not add up"),
        ([north.model_copy(update={"keeper": stranger}), south], "not a keeper of this study"),
    ]:
        with pytest.raises(fc.InputError, match=cause):
            fc.aggregate(study, releases + tallies)
    with pytest.raises(fc.InputError, match="cannot be left out"):
        fc.aggregate(study, [*releases[1:], north, south], without=SITES[:1])


def test_a_site_that_is_covered_alone_releases_its_own_superset(study):
    study = study.replace(
        guarantee="superset", sites={**study.sites, "large": 900}, pools={"small": SITES}
    )
    release = fc.release(study, [0] * 900, range(900), site="large")
    assert (release.guarantee, release.sealed) == ("superset", None)
    assert json.loads(release.to_json())["sealed"] is None


def test_the_ledger_gives_the_same_shares_again(study, tmp_path):
    ledger = fc.Ledger(tmp_path / "ledger")
    assert released(study, SITES[0], ledger=ledger) == released(study, SITES[0], ledger=ledger)


def test_small_sites_learn_a_shape_and_are_monitored(study, keepers, tmp_path):
    study = study.replace(sites=dict.fromkeys(SITES, 400), prediction_range=(1, 10))
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 10, (12, 400))
    y = x * generator.lognormal(0, 0.5, x.shape)
    at = [{"site": site, "ledger": fc.Ledger(tmp_path / site)} for site in SITES]
    surveys = [fc.survey(study, x[k], y[k], **at[k]) for k in range(12)]
    assert {(survey.rows, survey.counts) for survey in surveys} == {(120, None)}
    shaped = fc.refine(study, tallied(keepers, surveys))
    assert shaped.shape.above[-1] > 2 * shaped.shape.above[0]
    releases = [fc.release(shaped, x[k], y[k], **at[k]) for k in range(12)]
    predictor = fc.aggregate(shaped, tallied(keepers, releases))
    new = {"epsilon": 1, "cohort": "Q2"}
    rechecks = [fc.recheck(predictor, x[k, :9], y[k, :9] + 50, **at[k], **new) for k in range(12)]
    assert rechecks[0].missed == ()
    assert fc.monitor(predictor, tallied(keepers, rechecks)).short == ("all sites",)


def test_keys_are_checked_and_no_keeper_is_overwritten(study, keepers):
    key = keepers[0].public_key
    mistyped = key[:10] + "01"[key[10] == "0"] + key[11:]
    for given, cause in [([key], "2 to 5"), ([key, key], "same key"), ([key, mistyped], "copied")]:
        with pytest.raises(fc.InputError, match=cause):
            study.replace(keepers=dict(zip("ab", given, strict=False)))
    with pytest.raises(fc.InputError, match="exists"):
        fc.Keeper.create(keepers[0].path)
    assert keepers[0].path.stat().st_mode & 0o077 == 0


def test_an_older_cryptography_refuses_only_keepers_and_spends_nothing(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.hpke", None)
    sharing.hpke.cache_clear()
    with pytest.raises(fc.InputError, match="47"):
        released(study, SITES[0], ledger=fc.Ledger())
    assert not fc.Ledger().entries()
    assert released(study, SITES[0], own_noise=True).sealed is None


def test_a_tally_that_misstates_its_noise_gives_no_predictor(study, keepers, releases):
    north, south = (keeper.tally(releases) for keeper in keepers)
    [added] = north.sums
    merged = added.table.reshape(1, -1, 2).sum(axis=2)
    for change in [{"epsilon": 50.0}, {"shape": merged.shape, "total": Sum.spelled(merged)}]:
        wrong = north.model_copy(update={"sums": (added.model_copy(update=change),)})
        with pytest.raises(fc.InputError, match="epsilon"):
            fc.aggregate(study, [*releases, wrong, south])


def test_a_late_batch_in_other_cells_holds_the_draws_that_the_server_counts(
    study, keepers, monkeypatch
):
    larger = study.replace(sites={site: 100 if site == SITES[0] else 10**4 for site in SITES})
    fine, coarse = released(larger, SITES[0]), released(study, SITES[1])
    merged = fine.sealed.shape[1] // coarse.sealed.shape[1]
    monkeypatch.setattr(OpenDPNoise, "laplace", lambda _, rate, size: np.ones(size, int))
    keepers[0].tally([fine], anyway=True)
    [batch] = gather(ReleaseQuestion(study=study), tallied(keepers, [fine, coarse], anyway=True))
    assert merged > 1
    assert len(batch.epsilons) == merged + 2
    assert batch.counts.sum() == 200 + len(batch.epsilons) * batch.counts.size


def test_a_keeper_cannot_be_named_twice_by_another_spelling_of_its_key(study, keepers):
    key = keepers[0].public_key
    raw = sharing._raw(key)
    twin = sharing._spelled(raw[:31] + bytes([raw[31] | 128]))
    with pytest.raises(fc.InputError, match="as a keeper writes it"):
        study.replace(keepers={"north": key, "south": twin})


@pytest.mark.parametrize("damage", ["DELETE FROM secret", "UPDATE secret SET value = x'00'"])
def test_a_damaged_key_is_named_as_the_cause(keepers, damage):
    with databases.transaction(keepers[0].path, write=True) as database:
        database.execute(damage)
    with pytest.raises(fc.InputError, match="damaged"):
        fc.Keeper(keepers[0].path)


def test_sites_that_recheck_out_of_proportion_raise_no_false_alarm(study, keepers, tmp_path):
    """The group is rare and always missed at one site, which rechecks nine times as many rows."""
    keys = {"groups": ["g"], "group_shares": {"g": 0.5}, "sites": {"a": 5000, "b": 5000}}
    study = study.replace(**keys)

    def rows(site, count):
        groups = np.where(np.arange(count) % (15 if site == "a" else 1), "other", "g")
        labels = np.full(count, 150.0) if site == "a" else np.linspace(0, 100, count)
        return {"outputs": np.zeros(count), "labels": labels, "group": groups, "site": site}

    releases = [fc.release(study, **rows(site, 5000)) for site in "ab"]
    predictor = fc.aggregate(study, tallied(keepers, releases))
    rechecks = [
        fc.recheck(
            predictor,
            **rows(site, count),
            epsilon=1,
            cohort="Q2",
            ledger=fc.Ledger(tmp_path / site),
        )
        for site, count in (("a", 9000), ("b", 1000))
    ]
    result = fc.monitor(predictor, tallied(keepers, rechecks))
    assert result.verdicts[0].coverage > 0.85  # Without the weights it is under 0.7.
    assert not result.short


def test_a_part_of_a_pool_is_refused_before_it_is_recorded(study, keepers, releases):
    north = keepers[0]
    for part, options in [(releases[:1], {}), (releases[:-1], {"study": study})]:
        for step in (north.check, north.tally):
            with pytest.raises(fc.InputError, match="anyway"):
                step(part, **options)
    north.tally(releases[:-2], study=study, anyway=True)
    with pytest.raises(fc.InputError, match="anyway"):
        north.tally(releases, study=study)
    assert [len(added.sites) for added in north.tally(releases, anyway=True).sums] == [10, 2]


def test_a_tally_for_another_study_is_named_as_that(study, keepers, releases):
    others = [released(study.replace(name="other"), site) for site in SITES]
    with pytest.raises(fc.InputError, match="another study"):
        fc.aggregate(study, releases + [keeper.tally(others) for keeper in keepers])


def test_a_pooled_site_calibrates_again_only_with_its_whole_pool(study, keepers, tmp_path):
    study = study.replace(guarantee="coverage", pools={"first": SITES})
    ledgers = {site: fc.Ledger(tmp_path / site) for site in SITES}

    def everyone(study, cohort, shift):
        keys = {"labels": np.arange(100) + shift, "cohort": cohort}
        return [
            fc.release(study, [0] * 100, site=site, ledger=ledgers[site], **keys) for site in SITES
        ]

    tallied(keepers, everyone(study, "Q1", 0))
    with pytest.raises(fc.BudgetError, match="as a whole"):
        everyone(study, "Q2", 0.5)
    assert len(ledgers[SITES[0]].entries()) == 1
    renamed = study.replace(pools={"second": SITES})
    predictor = fc.aggregate(renamed, tallied(keepers, everyone(renamed, "Q2", 0.5)))
    assert predictor.members["second"].size.draws == 2


def test_a_check_names_the_batch_finds_what_a_tally_would_and_records_nothing(tmp_path):
    north, south = (fc.Keeper.create(tmp_path / name) for name in ("north", "south"))
    study = fc.Study(
        score="absolute",
        epsilon=1,
        guarantee="pooled",
        threshold_range=(50, 200),
        sites=dict.fromkeys("abc", 1000),
        keepers={"north": north.public_key, "south": south.public_key},
    )
    a, b, c, again = (fc.release(study, [0] * 1000, range(1000), site=site) for site in "abcc")
    assert north.check([a, b, c]) == south.check([c, b, a]) != south.check([a, b, again])
    with pytest.raises(fc.InputError, match="'c'"):
        north.check([a, b, c.with_shares(again.sealed.shares)])
    north.tally([a, b])
    with pytest.raises(fc.InputError):
        north.check([a, c])
