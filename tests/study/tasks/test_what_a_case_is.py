import numpy as np
import pytest

import fedcredal as fc

STUDY = fc.Study(score="recall", axes=2, private=False)
GENERATOR = np.random.default_rng(0)
TRUTH = GENERATOR.uniform(size=(60, 1, 8, 9)) < 0.2
OUTPUTS = GENERATOR.beta(1 + 4 * TRUTH, 5 - 3 * TRUTH)
CUTS = range(8, 60, 8)


def predictor_of(study, *rows, **options):
    return fc.aggregate(study, [fc.release(study, *rows, site="a", **options)])


def in_batches(outputs=OUTPUTS, truth=TRUTH):
    return zip(np.split(outputs, CUTS), np.split(truth, CUTS), strict=True)


@pytest.mark.slow
def test_an_array_a_dataset_a_loader_and_batches_give_the_same_count_and_recall():
    torch = pytest.importorskip("torch")
    data = torch.utils.data
    # One true probability a case leaves nothing to the random pick of a pixel.
    outputs = np.where(TRUTH, OUTPUTS[:, :, :1, :1], OUTPUTS)
    dataset = data.TensorDataset(torch.tensor(outputs), torch.tensor(TRUTH))
    uneven = [part.tolist() for part in np.split(np.arange(60), [1, 3, 40])]
    expected = predictor_of(STUDY, outputs, TRUTH)
    recall = fc.audit(expected, outputs, TRUTH).overall.coverage
    for form in (
        lambda: dataset,
        lambda: data.DataLoader(dataset, batch_size=8),
        lambda: data.DataLoader(dataset, batch_sampler=uneven),
        lambda: in_batches(outputs),
    ):
        release = fc.release(STUDY, form(), site="a")
        predictor = fc.aggregate(STUDY, [release])
        assert (release.rows, predictor.cutoffs()) == (60, expected.cutoffs())
        assert fc.audit(predictor, form()).overall.coverage == recall
    loader = data.DataLoader(data.TensorDataset(dataset.tensors[0]), batch_sampler=uneven)
    found = np.concatenate(list(expected.predict_set(loader)))
    assert np.array_equal(found, expected.predict_set(outputs))


def test_the_shape_of_a_case_leaves_out_batches_and_channels():
    last = OUTPUTS[:, 0, ..., None], TRUTH[:, 0]
    for form in ((OUTPUTS, TRUTH), (in_batches(), None), last):
        outputs, _, shapes = STUDY.task.summarised(*form)
        assert (len(outputs), shapes) == (60, {(8, 9)})


def test_batches_and_volumes_are_refused_until_axes_are_stated():
    unstated = STUDY.replace(axes=None)
    loader = type("Loader", (list,), {"batch_size": 8})(
        in_batches(OUTPUTS[:, 0, 0], TRUTH[:, 0, 0])
    )
    for form in (in_batches(), loader):
        with pytest.raises(fc.InputError, match="`axes`"):
            fc.release(unstated, form, site="a")
    assert (
        fc.release(STUDY.replace(axes=3), in_batches(OUTPUTS[:, 0], TRUTH[:, 0]), site="a").rows
        == 8
    )
    volumes = OUTPUTS.reshape(6, 10, 8, 9)
    with pytest.raises(fc.InputError, match="axes = 2"):
        fc.release(STUDY, volumes, TRUTH.reshape(volumes.shape), site="a")
    predictor = predictor_of(unstated, OUTPUTS, TRUTH)
    assert np.array_equal(
        predictor.predict_set(list(volumes)), volumes >= predictor.cutoffs()["mask"]
    )


@pytest.mark.parametrize("axes", [None, 2, 3])
@pytest.mark.parametrize("channel", [1, -1])
@pytest.mark.parametrize("form", [lambda *both: both, lambda *both: (zip(*both, strict=True),)])
def test_one_hot_masks_are_refused(axes, channel, form):
    outputs = np.stack([1 - OUTPUTS[:, 0], OUTPUTS[:, 0]], channel)
    truth = np.stack([~TRUTH[:, 0], TRUTH[:, 0]], channel)
    with pytest.raises(fc.InputError, match="one-hot"):
        fc.release(STUDY.replace(axes=axes), *form(outputs, truth), site="a")


def test_each_case_in_a_batch_gets_the_cut_off_of_its_group():
    groups = np.arange(60) % 2
    predictor = predictor_of(STUDY.replace(groups=[0, 1]), in_batches(), group=groups)
    found = predictor.predict_set(iter(np.split(OUTPUTS, CUTS)), group=groups)
    assert np.array_equal(np.concatenate(list(found)), predictor.predict_set(OUTPUTS, group=groups))


@pytest.mark.parametrize("mark", [255, -1, np.nan])
@pytest.mark.parametrize("classes", [None, list("abcd")], ids=["masks", "tags"])
def test_an_unknown_label_is_neither_found_nor_missed_nor_counted_in_the_size(mark, classes):
    study = STUDY.replace(axes=None if classes else 1, classes=classes, ignore_label=mark)
    outputs, labels = np.tile([0.8, 0.1, 0.9, 0.0], (40, 1)), np.tile([1, 0, mark, mark], (40, 1))
    predictor = predictor_of(study, outputs, labels)
    assert predictor.predict_set(outputs)[0].tolist() == [True, False, True, False]
    overall = fc.audit(predictor, outputs, labels).overall
    assert overall.coverage == 1
    assert overall.mean_size == pytest.approx(1 if classes else 0.5, abs=0.01)
    with pytest.raises(fc.InputError, match=f"ignore_label = {mark}"):
        fc.release(study.replace(ignore_label=None), outputs, labels, site="a")


def test_nan_as_the_unknown_label_survives_a_study_file(tmp_path):
    study, path = STUDY.replace(ignore_label=np.nan), tmp_path / "study.toml"
    study.save(path)
    assert fc.Study.load(path) == study != STUDY
    path.write_text(path.read_text().replace('= "nan"', "= nan"))
    assert fc.Study.load(path).keys_set()["ignore_label"] == "nan"


@pytest.mark.parametrize(
    "keys", [{"ignore_label": 1}, {"ignore_label": 0.5}, {"axes": 0}, {"classes": ["a", "b"]}]
)
def test_keys_that_make_no_sense_are_refused(keys):
    with pytest.raises(fc.InputError, match=r"ignore_label|axes"):
        STUDY.replace(**keys)


@pytest.mark.parametrize("axes", [2, 3])
def test_a_void_pixel_or_an_odd_case_does_not_hide_that_masks_are_one_hot(axes):
    lesion = np.random.default_rng(0).random((60, 6, 6)) < 0.2
    masks = np.stack([~lesion, lesion], axis=1)
    masks[5, :, 0, 0], masks[7] = False, True
    study = fc.Study(score="recall", private=False, axes=axes)
    with pytest.raises(fc.InputError, match="one-hot"):
        fc.release(study, zip(0.1 + 0.8 * masks, masks, strict=True), site="a")


def test_a_batch_with_a_channel_last_is_not_taken_for_a_volume():
    masks = np.random.default_rng(0).random((20, 16, 6, 6, 1)) < 0.2
    pairs = list(zip(0.1 + 0.8 * masks, masks, strict=True))
    study = fc.Study(score="recall", private=False, axes=2)
    assert fc.release(study, pairs, site="a").rows == 320
    with pytest.raises(fc.InputError, match="batch"):
        fc.release(study.replace(axes=3), pairs, site="a")


@pytest.mark.slow
def test_a_classifiers_batches_may_be_uneven_if_a_loader_states_them_and_are_never_shuffled_apart():
    data = pytest.importorskip("torch.utils.data")
    risks = np.linspace(0.01, 0.99, 200)
    labels, study = (risks > 0.5).astype(int), fc.Study(score="lac", classes=[0, 1], private=False)
    made = fc.release(study, risks, labels, site="a")
    uneven = data.DataLoader(risks, batch_sampler=[range(3), range(3, 90), range(90, 200)])
    assert fc.release(study, uneven, labels, site="a") == made
    with pytest.raises(fc.InputError, match="shuffle"):
        fc.release(study, data.DataLoader(risks, batch_size=40, shuffle=True), labels, site="a")
