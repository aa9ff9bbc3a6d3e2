import numpy as np
import pytest

import fedcredal as fc

KEYS = {"contour": "evalue", "cap": 9, "mean_loss": 0.7}
STUDY = fc.Study(score="nll", classes=["a", "b", "c"], alpha=0.4, epsilon=1, **KEYS)


def rows(seed, count=600):
    generator = np.random.default_rng(seed)
    proba = generator.dirichlet([0.2 + seed / 10] * 3, count)
    drawn = (proba.cumsum(axis=1) < generator.random((count, 1))).sum(axis=1)
    return proba, np.array(STUDY.classes)[drawn]


def predictor_for(study):
    return fc.aggregate(study, [fc.release(study, *rows(k), site=str(k)) for k in range(3)])


def test_the_private_predictor_holds_the_exact_one_and_survives_a_file(tmp_path):
    predictor_for(STUDY).save(tmp_path / "predictor.json")
    private, exact = (
        fc.load(tmp_path / "predictor.json"),
        predictor_for(STUDY.replace(private=False)),
    )
    proba, _ = rows(9)
    for site in (None, *private.sites):
        assert (private.contour(proba, site=site) >= exact.contour(proba, site=site)).all()
    for alpha in (0.2, 0.4, 0.77):
        assert (private.predict_set(proba, alpha=alpha) == (private.contour(proba) > alpha)).all()
    assert exact.threshold() < private.threshold() < exact.threshold() + 1.1
    assert (private.credal_set(proba[0]).ihdr(0.4) == private.predict_set(proba[:1])[0]).all()
    assert (private.releases[0].epsilon, private.releases[0].delta) == (1, 1e-6)


def test_intervals_use_the_bb_threshold():
    study = fc.Study(score="absolute", alpha=0.5, private=False, contour="evalue")
    predictor = fc.aggregate(study, [fc.release(study, [0] * 9, range(1, 10), site="north")])
    assert predictor.predict_interval([0])[0] == pytest.approx([-45 / 4, 45 / 4])


def test_a_cap_that_is_too_low_for_the_guessed_loss_is_refused_and_no_guess_is_asked_for():
    with pytest.raises(fc.InputError, match=r"1\.75"):
        STUDY.replace(cap=0.01)
    with pytest.raises(fc.InputError, match="mean_loss"):
        fc.release(STUDY.replace(cap=0.01, mean_loss=None), *rows(0), site="a", ledger=fc.Ledger())
    assert not fc.Ledger().path.exists()


def test_a_guess_that_was_far_too_low_is_named_afterwards():
    with pytest.warns(fc.FedcredalWarning, match="`cap`"):
        assert predictor_for(STUDY.replace(cap=0.01, mean_loss=1e-4)).predict_set(rows(9)[0]).all()


def test_a_small_site_is_refused_with_remedies_that_work():
    least = fc.plan(STUDY).outlooks[0].least_rows
    with pytest.raises(fc.TooFewRowsError, match=f"at least {least} rows") as refusal:
        fc.release(STUDY, *rows(0, least - 1), site="north")
    assert "pool" not in str(refusal.value)
    assert fc.release(STUDY, *rows(0, least), site="north").rows == least


def test_a_release_of_another_form_is_refused():
    release = fc.release(STUDY, *rows(0), site="north")
    ladder = fc.release(STUDY.replace(**dict.fromkeys(KEYS)), *rows(0), site="north")
    for body in (ladder.body, release.body.model_copy(update={"cap": 1.0})):
        with pytest.raises(fc.InputError, match="form"):
            fc.aggregate(STUDY, [release.model_copy(update={"body": body})])


def test_spelling_out_the_default_contour_gives_the_same_study():
    assert fc.Study(score="cqr", epsilon=1, contour="pvalue") == fc.Study(score="cqr", epsilon=1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cap": None}, "needs `cap`"),
        ({"cap": 0}, "'cap'"),
        ({"cap": True}, "must be a number"),
        ({"contour": None}, "takes no `cap`"),
        ({"guarantee": "coverage"}, "`superset` only"),
        ({"per_class": True}, "takes no"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(fc.InputError, match=message):
        STUDY.replace(**keys)
