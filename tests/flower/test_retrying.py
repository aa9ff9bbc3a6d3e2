"""A run that fails after a site has paid, in an app whose training never repeats itself."""

import logging
import re
import tempfile

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord

import fedcredal as fc
from fedcredal.flower import calibrate, kept_weights
from tests.flower.test_calibration import STUDY, Sites, weights

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return Sites(tmp_path)


def failed_run(sites, arrays, **options):
    """Site b's budget goes between its offer and its answer. Returns the error's text."""
    grid = sites.grid(a=1500, b=1500)
    push = grid.push_messages

    def push_messages(messages):
        sites.budgets["b"] = 0.5 if len(grid.seen) >= 2 else 1
        return push(messages)

    grid.push_messages = push_messages
    with pytest.raises(fc.InputError, match="'b' refused") as failure:
        calibrate(grid, STUDY, arrays=arrays, **options)
    assert sites.spent("a", "b") == [1, 0]
    sites.budgets.clear()
    return str(failure.value)


def named_weights(text):
    return kept_weights(re.search(r"kept_weights\('(.*)'\)", text)[1])


@pytest.mark.parametrize("given", [True, False])
def test_the_step_that_the_error_names_finishes_the_run_for_nothing(sites, tmp_path, given):
    folder = tmp_path / "kept" if given else None
    arrays = named_weights(failed_run(sites, weights(1.01), folder=folder))
    assert calibrate(sites.grid(a=1500, b=1500), STUDY, arrays=arrays).sites == ("a", "b")
    assert sites.spent("a", "b") == [1, 1]


def test_weights_come_back_whole_until_a_run_finishes(sites, tmp_path):
    arrays = ArrayRecord({"z/w": Array(np.ones(1, np.float32)), "a": Array(np.array(3))})
    folder = tmp_path / "kept"
    assert kept_weights(folder) is None
    failed_run(sites, arrays, folder=folder)
    assert list(kept_weights(folder).items()) == list(arrays.items())
    calibrate(sites.grid(a=1500, b=1500), STUDY, arrays=kept_weights(folder), folder=folder)
    assert kept_weights(folder) is None
    assert list(kept_weights(folder, finished=True).items()) == list(arrays.items())


def test_an_app_that_trains_again_is_pointed_to_the_weights_that_were_paid_for(sites, tmp_path):
    failed_run(sites, weights(1.01), folder=tmp_path / "kept")
    with pytest.raises(fc.InputError, match="over-budget") as failure:
        calibrate(sites.grid(a=1500, b=1500), STUDY, arrays=weights(1.02), folder=tmp_path / "kept")
    assert named_weights(str(failure.value)).to_numpy_ndarrays() == [1.01]


def test_nobody_spends_if_the_weights_cannot_be_kept(sites, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fc.InputError, match="weights"):
        calibrate(sites.grid(a=1500), STUDY, arrays=weights(1), folder=tmp_path / "file")
    assert sites.spent("a") == [0]


def test_progress_goes_to_flowers_log_by_default(sites, caplog):
    with caplog.at_level(logging.INFO, "flwr"):
        calibrate(sites.grid(a=1500), STUDY)
    assert ("flwr.fedcredal", logging.INFO, "a: answered") in caplog.record_tuples
