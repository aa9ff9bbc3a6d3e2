import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import fedcredal as fc
from fedcredal.site.frames import checked_rows

STUDY = fc.Study(score="recall", private=False)


def scans(count=60, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.uniform(size=(count, 8, 9)) < 0.2
    truth[::5] = False
    return generator.beta(1 + 4 * truth, 5 - 3 * truth), truth


def predictor_of(study, *rows, **options):
    return fc.aggregate(study, [fc.release(study, *rows, site="a", **options)])


def test_arrays_lists_generators_and_pairs_give_the_same_rows():
    outputs, truth = scans()
    forms = [(outputs, truth), (list(outputs), list(1.0 * truth)), (iter(outputs), iter(truth))]
    forms += [(zip(outputs, truth, strict=True),), (outputs[:, None], truth.astype(np.uint8))]
    first, *others = (checked_rows(STUDY, *form) for form in forms)
    assert len(first) == 60
    for other in others:
        assert (other.labels == first.labels).all()


def test_masks_have_the_form_of_their_outputs_and_a_generator_is_read_case_by_case():
    (outputs, truth), read = scans(), []
    predictor = predictor_of(STUDY, outputs, truth)
    expected = outputs >= predictor.cutoffs()["mask"]
    assert (predictor.predict_set(outputs) == expected).all()
    uneven = predictor.predict_set([outputs[0], outputs[1, :3]])
    assert [mask.tolist() for mask in uneven] == [expected[0].tolist(), expected[1, :3].tolist()]
    stream = predictor.predict_set(read.append(1) or scan for scan in outputs)
    assert (next(stream) == expected[0]).all()
    assert read == [1]
    assert predictor.predict_set(outputs, alpha=[0.1, 0.3]).shape == (60, 8, 9, 2)


@given(st.floats(1e-4, 0.999), st.sampled_from([np.float16, np.float32, np.float64]), st.booleans())
def test_a_pixel_that_set_the_threshold_is_in_the_mask_in_any_precision(chance, kind, logits):
    study = STUDY.replace(outputs="logits" if logits else None)
    outputs = np.tile([logit(chance), -40] if logits else [chance, 0], (20, 1)).astype(kind)
    predictor = predictor_of(study, list(outputs), np.tile([1, 0], (20, 1)))
    assert predictor.predict_set(outputs).tolist() == [[True, False]] * 20


def test_each_group_has_its_own_cut_off():
    (outputs, truth), groups = scans(200), np.arange(200) % 2
    outputs[1::2] /= 2
    predictor = predictor_of(STUDY.replace(groups=[0, 1]), outputs, truth, group=groups)
    cutoffs = np.array([own["mask"] for own in predictor.cutoffs().values()])
    expected = outputs >= cutoffs[groups][:, None, None]
    assert (predictor.predict_set(outputs, group=groups) == expected).all()
    assert (list(predictor.predict_set(iter(outputs), group=groups)) == expected).all()
    assert (predictor.predict_set(outputs[1::2], group=1) == expected[1::2]).all()


def test_an_audit_gives_the_recall_and_the_size_of_the_real_masks():
    predictor, (outputs, truth) = predictor_of(STUDY, *scans(300)), scans(500, seed=1)
    masks, some = predictor.predict_set(outputs), truth.any(axis=(1, 2))
    recall = ((masks & truth).sum(axis=(1, 2))[some] / truth.sum(axis=(1, 2))[some]).mean()
    overall = fc.audit(predictor, outputs, truth).overall
    assert (overall.rows, overall.promised) == (some.sum(), True)
    assert recall - 1 / 256 <= overall.coverage <= recall
    assert overall.mean_size == pytest.approx(masks[some].mean(), abs=0.01)


OUTPUTS, TRUTH = scans()


@pytest.mark.parametrize(
    ("outputs", "labels", "keys", "cause"),
    [
        (OUTPUTS.ravel(), TRUTH.ravel(), {}, "pixels are not patients"),
        (list(OUTPUTS.ravel()), list(TRUTH.ravel()), {}, "pixels are not patients"),
        (OUTPUTS[1], TRUTH[1], {}, "pixels are not patients"),
        (OUTPUTS.reshape(-1, 2), TRUTH.reshape(-1, 2), {}, "pixels are not patients"),
        (OUTPUTS, TRUTH.swapaxes(1, 2), {}, r"shape \(8, 9\), but the labels \(9, 8\)"),
        (OUTPUTS, TRUTH[:-1], {}, "labels end after 59"),
        (OUTPUTS, 255 * TRUTH, {}, "ignore_label = 255"),
        (OUTPUTS, None, {}, "true mask"),
        (logit(OUTPUTS), TRUTH, {}, 'outputs = "logits"'),
        (OUTPUTS, TRUTH, {"outputs": "logits"}, "as probabilities are"),
        (np.where(OUTPUTS > 0.97, np.nan, OUTPUTS), TRUTH, {}, "NaN"),
    ],
)
def test_bad_input_names_its_cause_and_spends_nothing(outputs, labels, keys, cause):
    study = fc.Study(score="recall", epsilon=4, guarantee="coverage", **keys)
    with pytest.raises(fc.InputError, match=cause):
        fc.release(study, outputs, labels, site="a", ledger=fc.Ledger())
    assert not fc.Ledger().entries()


def test_under_a_servers_weights_a_bad_scan_gets_the_worst_score_and_no_error():
    outputs, truth = scans(200)
    outputs[1, 0, 0], outputs[2, 3, 3] = np.nan, 7
    values = checked_rows(STUDY, outputs, truth, bears_invalid=True).sample(STUDY).values
    assert np.flatnonzero(np.isinf(values[:, 0])).tolist() == [1, 2]


class Wrapping:
    """As a torch Dataset may be: only its length says where it ends."""

    def __len__(self):
        return len(OUTPUTS)

    def __getitem__(self, k):
        return OUTPUTS[k % len(self)], TRUTH[k % len(self)]


def test_a_dataset_is_read_once_to_its_length():
    assert len(checked_rows(STUDY, Wrapping())) == len(OUTPUTS)


def test_a_pair_is_not_taken_for_one_scan():
    with pytest.raises(fc.InputError, match="pair"):
        next(predictor_of(STUDY, OUTPUTS, TRUTH).predict_set(Wrapping()))


def test_a_masked_pixel_is_missing():
    with pytest.raises(fc.InputError, match="NaN"):
        fc.release(STUDY, np.ma.masked_greater(OUTPUTS, 0.97), TRUTH, site="a")
