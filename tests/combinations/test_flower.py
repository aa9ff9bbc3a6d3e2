"""Every task through Flower's handlers, in this process."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp

import fedcredal as fc
from fedcredal.data.names import Columns
from fedcredal.experiments.runtimes import _write_table, check_deployable
from fedcredal.flower import calibrate, register
from fedcredal.site.frames import checked_rows
from fedcredal.site.study_table import read_rows
from tests.combinations.tasks import SITES, TASKS
from tests.combinations.test_pairs import SAMPLED, check_coverage, study_of
from tests.flower.conftest import in_process  # noqa: F401
from tests.flower.grid import LocalGrid

pytestmark = pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")


def consortium(task, study, folder):
    def rows(message, context):
        table = task.table(site := context.node_config["site"], 1500)
        if task is TASKS["masks"]:
            return site, (scan for scan in table.outputs), (mask for mask in table.labels)
        return site, table.outputs, table.labels

    def ledger(context):
        return fc.Ledger(folder / f"{context.node_config['site']}.sqlite")

    register(app := ClientApp(), rows, studies=[study], ledger=ledger, scorer=task.scorer)
    return LocalGrid([(app, {"site": site}) for site in SITES])


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("name", SAMPLED)
def test_a_task_is_calibrated_over_flower(name, weights, tmp_path):
    task, study = TASKS[name], study_of(name)
    arrays = ArrayRecord([np.ones(1)]) if weights else None
    predictor = calibrate(consortium(task, study, tmp_path), study, arrays=arrays)
    assert set(predictor.sites) == set(SITES)
    check_coverage(task, predictor)


@pytest.mark.usefixtures("in_process")
def test_a_node_logs_early_censoring_before_it_spends(tmp_path, caplog):
    def lost(generator, hardness):
        outputs, times = TASKS["horizon"].draw(generator, hardness)
        return outputs | {"censored": np.arange(len(times)) % 10 == 0}, times

    study = study_of("horizon")
    caplog.set_level("INFO", "fedcredal")
    calibrate(consortium(replace(TASKS["horizon"], draw=lost), study, tmp_path), study)
    assert caplog.text.index("censored before the horizon") < caplog.text.index("Spent epsilon")


@pytest.mark.parametrize("name", SAMPLED)
def test_a_rehearsal_gives_its_sites_the_same_rows_or_refuses_by_name(name, tmp_path):
    study, table = study_of(name), TASKS[name].table("north", 300)
    if name in ("masks", "your own loss"):
        with pytest.raises(fc.InputError, match=r"'deployment'.*(masks|of your own)"):
            check_deployable(study)
        return
    rows = checked_rows(study, table.outputs, table.labels)
    keys = _write_table(study, rows, tmp_path / "north")
    again = read_rows(study, keys["table"], Columns(**keys["columns"])).rows
    assert again.outputs == pytest.approx(rows.outputs)
    assert np.array_equal(again.labels, rows.labels)
