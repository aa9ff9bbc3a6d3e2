"""Keepers in `register`, `calibrate` and `recheck`, with no network."""

from base64 import b64decode

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict
from flwr.clientapp import ClientApp

import fedcredal as fc
from fedcredal.flower import calibrate, protocol, recheck, register, responder, tallying
from fedcredal.flower.handlers import answer_with
from fedcredal.flower.protocol import KeeperRequest, Proof
from fedcredal.site.policy import Code
from fedcredal.site.releasing import ReleaseQuestion
from tests.flower.grid import LocalGrid, delivered

pytestmark = pytest.mark.usefixtures("in_process")


class Killed(BaseException):
    pass


class Grid(LocalGrid):
    """It notes each request, and kills the server once `life` of them have been handled."""

    def __init__(self, nodes, life=None):
        super().__init__(nodes)
        self.life, self.requests = life, []

    def push_messages(self, messages):
        for message in messages:
            self.requests.append(protocol.read_request(message.content))
            yield from super().push_messages([message])
            if len(self.requests) == self.life:
                raise Killed


class Pool:
    """One pool, whose sites a and b are also its keepers."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.kept, self.cohorts, self.drift = folder, folder / "kept", {}, 1
        self.keepers = {name: fc.Keeper.create(folder / f"{name}.keeper") for name in "ab"}
        self.study = fc.Study(
            score="absolute",
            epsilon=1,
            guarantee="pooled",
            prediction_range=(0, 10),
            threshold_range=(1, 8),
            sites=list("abc"),
            keepers={name: keeper.public_key for name, keeper in self.keepers.items()},
        )

    def ledger(self, site):
        return fc.Ledger(self.folder / f"{site}.sqlite")

    def spent(self, sites):
        return [float(self.ledger(site).totals(site).most.epsilon) for site in sites]

    def node(self, site, **settings):
        def rows(message, context):
            generator = np.random.default_rng(list(f"{site} {self.cohorts.get(site)}".encode()))
            x = generator.uniform(1, 10, 1000)
            return site, x, x * generator.lognormal(0, 0.4, 1000) * self.drift

        usual = {"keeper": self.keepers.get(site), "cohort": self.cohorts.get(site)}
        app = ClientApp()
        register(app, rows, studies=[self.study], ledger=self.ledger(site), **usual | settings)
        return app, {}

    def grid(self, sites="abc", *others, life=None, **settings):
        return Grid([*(self.node(site, **settings) for site in sites), *others], life)

    def by_files(self, study, sites="abc", without=()):
        releases = [self.ledger(site).stored(study, site) for site in sites]
        tallies = [keeper.tally(releases) for keeper in self.keepers.values()]
        return fc.aggregate(study, releases + tallies, without=without)


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path)


def draws(predictor):
    return sum(len(batch.epsilons) for batch in predictor.batches)


def test_the_tally_is_automatic_and_a_rerun_gives_the_same_for_nothing(pool):
    predictor = calibrate(pool.grid(), pool.study)
    assert all(release.sealed for release in predictor.releases)
    assert draws(predictor) == 2
    assert predictor == pool.by_files(pool.study) == calibrate(pool.grid(), pool.study)
    assert pool.spent("abc") == [1, 1, 1]


def test_a_keeper_is_sent_no_other_keepers_share(pool):
    calibrate(grid := pool.grid(), pool.study)
    sent = [r.documents for r in grid.requests if isinstance(r, KeeperRequest) and r.documents]
    for keeper, documents in zip([*pool.keepers.values()] * 2, sent, strict=True):
        for sealed in (document.sealed for document in documents):
            keys = [key for key, share in zip(sealed.keepers, sealed.shares, strict=True) if share]
            assert keys == [keeper.public_key]


def test_a_node_with_no_rows_can_be_a_keeper_when_no_sites_are_listed(pool):
    register(app := ClientApp(), keeper=pool.keepers["b"].path)
    predictor = calibrate(pool.grid("ac", (app, {})), pool.study.replace(sites=None))
    assert (predictor.sites, draws(predictor)) == (("a", "c"), 2)


@pytest.mark.slow
@pytest.mark.parametrize("survey", [False, True])
def test_nobody_spends_while_a_keeper_is_offline(pool, survey):
    with pytest.raises(fc.InputError, match=r"'b'. Nothing was spent"):
        calibrate(pool.grid("ac"), pool.study, without=["b"], survey=survey, timeout=0.3)
    assert pool.spent("ac") == [0, 0]


def test_nobody_spends_while_a_keepers_file_is_lost_and_its_path_stays_at_the_node(pool):
    pool.keepers["b"].path.unlink()
    with pytest.raises(fc.InputError, match=r"'b'.*keeper-not-ready.*Nothing was") as refusal:
        calibrate(pool.grid(), pool.study)
    assert "b.keeper" not in str(refusal.value)
    assert pool.spent("abc") == [0, 0, 0]


def test_nobody_spends_if_a_site_cannot_seal(pool, monkeypatch):
    def missing():
        raise fc.InputError("too old")

    monkeypatch.setattr(responder, "hpke", missing)
    with pytest.raises(fc.InputError, match=r"'c' refused \(cannot-seal\).*Nothing was spent"):
        calibrate(pool.grid("ab", pool.node("c"), own_noise=True), pool.study)
    assert pool.spent("abc") == [0, 0, 0]


def test_nobody_spends_if_the_answers_could_not_be_kept(pool):
    pool.kept.touch()
    with pytest.raises(fc.InputError, match=r"cannot keep.*Nothing was spent"):
        calibrate(pool.grid(), pool.study, folder=pool.kept)
    assert pool.spent("abc") == [0, 0, 0]


def test_a_node_that_only_claims_to_be_a_keeper_is_not_taken_for_one(pool):
    def pretend(request, *_):
        return Proof(opened="0" * 32) if isinstance(request, KeeperRequest) else Code.NO_ROWS

    answer_with(app := ClientApp(), pretend)
    with pytest.raises(fc.InputError, match=r"'b'. Nothing was spent"):
        calibrate(pool.grid("ac", (app, {})), pool.study, without=["b"], timeout=0.3)
    assert draws(calibrate(pool.grid("abc", (app, {})), pool.study)) == 2


def test_a_share_does_not_open_as_a_challenge(pool):
    calibrate(pool.grid(), pool.study)
    shares = pool.ledger("c").stored(pool.study, "c").sealed.shares
    assert pool.keepers["a"].prove(map(b64decode, shares)) is None


def test_two_nodes_with_one_keeper_are_refused(pool):
    with pytest.raises(fc.InputError, match=r"keeper 'a'.*two nodes.*Nothing was spent"):
        calibrate(pool.grid("ab", pool.node("c", keeper=pool.keepers["a"])), pool.study)


def test_no_keeper_is_needed_if_nothing_is_sealed(pool):
    assert draws(calibrate(pool.grid(keeper=None, own_noise=True), pool.study, timeout=5)) == 0


def test_a_site_with_its_own_noise_joins_the_same_pool(pool):
    predictor = calibrate(pool.grid("ab", pool.node("c", own_noise=True)), pool.study)
    assert [bool(release.sealed) for release in predictor.releases] == [True, True, False]
    assert predictor == pool.by_files(pool.study)


@pytest.mark.parametrize("variants", [True, False])
def test_the_server_cannot_vary_the_keepers(pool, variants):
    own = fc.Keeper.create(pool.folder / "server.keeper").public_key
    for keepers in (None, {**pool.study.keepers, "b": own}, {**pool.study.keepers, "c": own}):
        with pytest.raises(fc.InputError, match="not-offered"):
            calibrate(pool.grid(variants=variants), pool.study.replace(keepers=keepers))
    assert pool.spent("abc") == [0, 0, 0]


@pytest.mark.parametrize("survey", [False, True])
@pytest.mark.parametrize("variants", [True, False])
def test_a_site_that_only_the_server_puts_in_a_pool_seals_nothing(pool, variants, survey):
    pool.study = pool.study.replace(guarantee="superset", pools={"small": ["a", "b"]})
    asked = pool.study.replace(pools={"small": ["a", "b", "c"]})
    predictor = calibrate(pool.grid(variants=variants), asked, survey=survey)
    assert [bool(release.sealed) for release in predictor.releases] == [True, True, False]
    assert not any('"shares"' in entry.release_json for entry in pool.ledger("c").entries())


def test_a_site_with_its_own_noise_does_not_send_an_answer_that_it_sealed_earlier(pool):
    fc.release(pool.study, np.ones(1000), np.arange(1000), site="c", ledger=pool.ledger("c"))
    app, _ = node = pool.node("c", own_noise=True)
    content = protocol.Request(ReleaseQuestion(study=pool.study)).content()
    assert protocol.read_reply(delivered(app, content).content) is Code.OVER_BUDGET
    with pytest.raises(fc.InputError, match=r"'c' refused.*Nothing was spent"):
        calibrate(pool.grid("ab", node), pool.study)
    assert pool.spent("abc") == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("survey", [False, True])
def test_a_run_that_is_killed_after_any_message_is_finished_by_the_next(tmp_path, survey):
    whole = Pool(tmp_path / "whole")
    calibrate(grid := whole.grid(), whole.study, survey=survey)
    for life in range(1, len(grid.requests) + 1):
        pool = Pool(tmp_path / str(life))
        with pytest.raises(Killed):
            calibrate(pool.grid(life=life), pool.study, survey=survey)
        predictor = calibrate(pool.grid(), pool.study, survey=survey)
        assert (pool.spent("abc"), draws(predictor)) == ([1, 1, 1], 2)
        assert predictor == pool.by_files(predictor.study)


# With three sites, 6 messages bring the releases, and the next two are the tallies.
@pytest.mark.parametrize("life", [3, 6])
def test_a_site_that_drops_out_before_the_tally_is_simply_absent(pool, life):
    with pytest.raises(Killed):
        calibrate(pool.grid(life=life), pool.study, folder=pool.kept)
    predictor = calibrate(pool.grid("ab"), pool.study, without=["c"], folder=pool.kept)
    assert (predictor.missing, draws(predictor)) == (("c",), 2)


@pytest.mark.parametrize("life", [9, 10])
def test_a_site_that_drops_out_after_a_tally_stays_in_with_its_kept_answer(pool, life):
    with pytest.raises(Killed):
        calibrate(pool.grid(life=life), pool.study, folder=pool.kept)
    predictor = calibrate(pool.grid("ab"), pool.study, without=["c"], folder=pool.kept)
    assert (predictor.missing, draws(predictor)) == ((), 2)
    assert predictor == pool.by_files(pool.study)


def test_with_no_folder_the_error_names_the_tallied_site_and_a_step_that_works(pool):
    with pytest.raises(Killed):
        calibrate(pool.grid(life=9), pool.study)
    with pytest.raises(fc.InputError, match=r"'c' .*cannot be left out.*with them online"):
        calibrate(pool.grid("ab"), pool.study, without=["c"])
    assert draws(calibrate(pool.grid(), pool.study)) == 2


def test_a_tallied_site_cannot_be_struck_from_the_study_or_answer_anew_alone(pool):
    calibrate(pool.grid(), pool.study, folder=pool.kept)
    with pytest.raises(fc.InputError, match="Put it back in the study"):
        calibrate(pool.grid("ab"), pool.study.replace(sites=["a", "b"]), folder=pool.kept)
    pool.cohorts["c"] = "Q2"
    with pytest.raises(fc.InputError, match="'c' now gives another answer"):
        calibrate(pool.grid(), pool.study, folder=pool.kept)
    assert len(pool.ledger("c").entries()) == 1


def test_a_share_that_one_keeper_cannot_open_binds_none_and_the_rest_can_finish(pool, monkeypatch):
    def damaged(key, answer, real=tallying._with_share_of):
        sent = real(key, answer)
        spoiled = answer.site == "c" and key == pool.keepers["a"].public_key
        return sent.with_shares(("",) * 2) if spoiled else sent

    monkeypatch.setattr(tallying, "_with_share_of", damaged)
    with pytest.raises(fc.InputError, match="left out"):
        calibrate(pool.grid(), pool.study, folder=pool.kept)
    predictor = calibrate(pool.grid("ab"), pool.study, without=["c"], folder=pool.kept)
    assert (predictor.missing, draws(predictor)) == (("c",), 2)


def test_no_keeper_commits_to_a_batch_that_another_would_refuse(pool):
    with pytest.raises(Killed):
        calibrate(pool.grid(life=6), pool.study)
    releases = [pool.ledger(site).stored(pool.study, site) for site in "abc"]
    pool.keepers["b"].tally(releases)
    with pytest.raises(fc.InputError, match="cannot be left out"):
        calibrate(pool.grid("ab"), pool.study, without=["c"])
    assert len(pool.keepers["a"].tally(releases).sums) == 1


@pytest.mark.slow
@pytest.mark.parametrize("survey", [False, True])
def test_a_late_site_makes_a_second_batch_even_if_another_has_left(pool, survey):
    first = calibrate(pool.grid(), pool.study, survey=survey, folder=pool.kept)
    study = pool.study.replace(sites=list("abcd"))
    second = calibrate(pool.grid("abd"), study, survey=survey, without=["c"], folder=pool.kept)
    assert second.releases[:3] == first.releases
    assert second == pool.by_files(second.study, "abcd")
    assert draws(second) >= 2 * draws(first)
    assert pool.spent("abcd") == [1, 1, 1, 1]


def test_sealed_surveys_give_a_shape(pool):
    predictor = calibrate(pool.grid(), pool.study, survey=True)
    assert predictor.study.surveyed == ("a", "b", "c")
    assert [entry.kind for entry in pool.ledger("c").entries()] == ["survey", "release"]
    assert calibrate(pool.grid(), pool.study, survey=True) == predictor


def test_rechecks_come_with_their_tallies_and_show_a_drift(pool):
    """Coverage falls to about a half, which no noise hides."""
    predictor = calibrate(pool.grid(), pool.study)
    pool.cohorts, pool.drift = dict.fromkeys("abc", "Q2"), 2
    answers = recheck(pool.grid(), predictor, 0.5, folder=pool.kept)
    assert [answer.kind for answer in answers] == ["recheck"] * 3 + ["tally"] * 2
    assert fc.monitor(predictor, answers).short == ("all sites",)
    again = recheck(pool.grid("ab"), predictor, 0.5, without=["c"], folder=pool.kept)
    assert sorted(own.to_json() for own in again) == sorted(own.to_json() for own in answers)


def test_a_refused_tally_gives_a_code_and_no_text(pool):
    calibrate(pool.grid("ab"), pool.study, without=["c"])
    forged = pool.ledger("a").stored(pool.study, "a").model_copy(update={"site": "z"})
    junk = RecordDict(
        {"fedcredal-3": ConfigRecord({"tally": "release", "documents": ["{"], "free": False})}
    )
    for content, code in [
        (KeeperRequest(documents=(forged,)).content(), Code.BAD_SHARES),
        (junk, Code.BAD_REQUEST),
    ]:
        assert protocol.read_reply(delivered(pool.node("a")[0], content).content) is code
