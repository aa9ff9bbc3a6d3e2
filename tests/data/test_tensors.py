import numpy as np
import pytest
from scipy.sparse import csr_matrix

import fedcredal as fc
from fedcredal.data.batches import unpaired, untracked
from fedcredal.site.frames import checked_rows

STUDY = fc.Study(score="lac", classes=[0, 1], private=False)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


PROBA, LABELS = np.array([[k / 32, 1 - k / 32] for k in range(32)]), np.array([0, 1] * 16)


@pytest.mark.slow
def test_tensors_with_gradients_or_in_bfloat16_give_what_arrays_do(torch):
    expected = fc.release(STUDY, PROBA, LABELS, site="a")
    proba = torch.tensor(PROBA, dtype=torch.bfloat16, requires_grad=True)
    labels = torch.tensor(LABELS)
    assert fc.release(STUDY, proba, labels, site="a") == expected
    assert fc.release(STUDY, list(proba), list(labels), site="a") == expected
    for size in (5, 8, 31, 32):
        assert fc.release(STUDY, proba.split(size), labels.split(size), site="a") == expected
    squeezed = [batch.squeeze() for batch in proba[:, 1].split(31)]
    assert fc.release(STUDY, squeezed, labels.split(31), site="a") == expected


@pytest.mark.parametrize("cuts", [[12, 24], [16], [1], [], range(2, 32, 2)])
def test_batches_of_any_size_are_joined_in_order(cuts):
    study = STUDY.replace(unit="person", groups=["x", "y"])
    columns = {"person": np.arange(32) // 2, "group": np.array(["x", "y"]).repeat(16)}
    whole = checked_rows(study, PROBA, LABELS, **columns)
    batches = {key: np.split(column, cuts) for key, column in columns.items()}
    joined = checked_rows(study, np.split(PROBA, cuts), np.split(LABELS, cuts), **batches)
    for key in ("outputs", "labels", "people", "groups"):
        assert np.array_equal(getattr(joined, key), getattr(whole, key))


def test_uneven_batches_of_numbers_are_joined_but_rows_of_two_targets_are_not():
    study, values = fc.Study(score="absolute", private=False), np.arange(32.0)
    rows = checked_rows(study, np.split(values, [20]), np.split(-values, [20]))
    assert np.array_equal(rows.outputs[:, 0], values)
    assert np.array_equal(rows.labels, -values)
    with pytest.raises(fc.InputError, match=r"`targets`.*batches"):
        checked_rows(study, list(PROBA), list(PROBA))


def test_batches_whose_rows_differ_in_shape_are_refused():
    with pytest.raises(fc.InputError, match="batches cannot be joined"):
        checked_rows(STUDY, [PROBA[:20], PROBA[20:, :1]], LABELS)


def test_one_batch_does_not_round_the_identifiers_of_another():
    person = [2**60 + np.arange(31), np.array([7.0])]
    assert checked_rows(STUDY.replace(unit="person"), PROBA, LABELS, person=person).size == 32


def test_a_model_of_another_library_is_told_to_pass_its_outputs():
    booster = type("Booster", (), {"predict": lambda _, x: np.full(len(x), 0.3)})()
    with pytest.raises(fc.InputError, match="not a Booster.* leave model_outputs out"):  # noqa: RUF043
        fc.model_outputs(STUDY, booster, [[0]] * 20)
    assert fc.release(STUDY, booster.predict([0] * 20), [1] * 20, site="a").rows == 20


def test_two_targets_are_told_to_be_listed():
    with pytest.raises(fc.InputError, match="`targets`"):
        fc.release(
            fc.Study(score="absolute", epsilon=1), np.ones((9, 2)), np.ones((9, 2)), site="a"
        )


def test_sentences_are_not_joined_as_batches():
    cuts = [3, 10, 12, 25]
    with pytest.raises(fc.InputError, match="person="):
        fc.release(STUDY, np.split(PROBA, cuts), np.split(LABELS, cuts), site="a")


def test_a_generator_of_batches_gives_what_an_array_does():
    rows = checked_rows(STUDY, iter(np.split(PROBA, 4)), LABELS)
    assert np.array_equal(rows.outputs, PROBA)


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 1, 2, 5])
def test_a_loader_of_pairs_is_split_into_outputs_and_labels(torch, size):
    data = torch.utils.data
    dataset = data.TensorDataset(torch.tensor(PROBA), torch.tensor(LABELS))
    outputs, labels = map(untracked, unpaired(data.DataLoader(dataset, batch_size=size), None))
    assert np.array_equal(outputs, PROBA)
    assert np.array_equal(labels, LABELS)


def test_sparse_tags_are_read():
    study, tags = STUDY.replace(score="recall"), np.eye(2)[LABELS]
    assert np.array_equal(checked_rows(study, PROBA, csr_matrix(tags)).labels, tags)


def test_a_list_with_two_columns_for_each_tag_is_refused_by_its_cause():
    study = STUDY.replace(score="recall", classes=list("abc"))
    with pytest.raises(fc.InputError, match="MultiOutputClassifier"):
        fc.release(study, [PROBA] * 3, np.ones((32, 3)), site="a")
