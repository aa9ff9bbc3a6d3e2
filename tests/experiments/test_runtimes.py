import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.experiments.runtimes import run_deployment, run_flower
from fedcredal.flower.deploy import requirements
from fedcredal.flower.deploy.simulation import simulating
from fedcredal.site.frames import checked_rows
from tests.flower.consortium import PATIENCE, ROOT, alive, contacts, until, watched
from tests.site.stored import STUDY as STORED
from tests.steps import site_step

STUDY = fc.Study(score="absolute", epsilon=1)
SITES = {
    name: checked_rows(STUDY, np.zeros(1000), np.arange(1000) * k)
    for k, name in enumerate("cab", 1)
}
KEPT = STUDY.replace(guarantee="pooled", threshold_range=(500, 5000), keepers=STORED.keepers)

_SCRIPT = """
import numpy as np, fedcredal as fc
from fedcredal.experiments import runtimes
from fedcredal.site.frames import checked_rows
study = fc.Study(score="absolute", epsilon=1)
sites = {{"a": checked_rows(study, np.zeros(1000), np.arange(1000))}}
runtimes.{call}
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Watches the processes that start, and gives them an empty folder for temporary files."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short enough for Ray's sockets.
        for key in ("PYTHONPATH", "CONTACTS"):
            monkeypatch.setenv(key, watched(tmp_path)[key])
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def descendants_using(scratch):
    """Found by their environment, so that a process that lost its parent is found too."""
    found = psutil.process_iter(["environ", "cmdline"])
    return alive(
        process
        for process in found
        if process.pid != os.getpid()
        and str(scratch) in f"{process.info['environ']}{process.info['cmdline']}"
    )


@pytest.mark.deployment
def test_flowers_simulation_gives_the_embedded_result_and_leaves_nothing(scratch, tmp_path):
    releases = [
        site_step(STUDY, SITES[site].sample(STUDY), site, SeededNoise(generator))
        for site, generator in zip(SITES, np.random.default_rng(5).spawn(3), strict=True)
    ]
    assert run_flower(STUDY, SITES, 5).to_json() == fc.aggregate(STUDY, releases).to_json()
    assert not descendants_using(scratch)
    assert not list(scratch.iterdir())
    assert {host for host, _ in contacts(tmp_path)} <= {"127.0.0.1", "::1", "localhost"}


@pytest.mark.deployment
def test_a_rehearsal_uses_real_noise_and_leaves_nothing(scratch, tmp_path):
    study = fc.Study(score="lac", classes=["label", 1], epsilon=1, unit="person")
    rows = checked_rows(
        study, [[0.75, 0.25], [0.25, 0.75]] * 1000, ["label", 1] * 1000, person=np.arange(2000) // 2
    )
    predictor = run_deployment(study, {"St. Mary's": rows})
    [release] = predictor.releases
    assert (release.site, release.rows, release.simulated) == ("St. Mary's", 1000, False)
    assert predictor.study == study
    assert predictor.predict_set([[0.75, 0.25]])[0, 0]
    assert not descendants_using(scratch)
    assert not list(scratch.iterdir())
    assert {host for host, _ in contacts(tmp_path)} == {"127.0.0.1"}


@pytest.mark.deployment
@pytest.mark.parametrize(
    ("call", "child", "number"),
    [
        ("run_deployment(study, sites)", "flwr-serverapp", signal.SIGINT),
        ("run_deployment(study, sites)", "flower-superexec", signal.SIGTERM),
        ("run_flower(study, sites, 0)", "raylet", signal.SIGTERM),
    ],
)
def test_an_interrupted_run_leaves_nothing(scratch, call, child, number):
    # A shell starts background jobs with Ctrl-C ignored.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", code + _SCRIPT.format(call=call)]) as process:

        def under_way():
            assert process.poll() is None
            return any(child in str(p.info["cmdline"]) for p in descendants_using(scratch))

        try:
            until(under_way, child)
        finally:
            process.send_signal(number)
        assert process.wait(PATIENCE) != 0
    assert not descendants_using(scratch)
    assert not list(scratch.iterdir())


@pytest.mark.deployment
def test_in_a_rehearsal_sites_stand_in_for_the_keepers(scratch):
    predictor = run_deployment(KEPT, {site: SITES[site] for site in "ab"})
    assert [batch.epsilons for batch in predictor.batches] == [(1, 1)]
    assert not list(scratch.iterdir())


def test_flowers_simulation_refuses_keepers_before_a_process_starts(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(fc.InputError, match="keeper"):
        run_flower(KEPT, SITES, 0)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(requirements, "find_spec", lambda _: None)
    with pytest.raises(fc.InputError, match="`simulation` extra"):
        run_flower(STUDY, SITES, 0)


@pytest.mark.parametrize(
    ("study", "sites", "cause"),
    [
        (STUDY.replace(private=False), SITES, "private"),
        (STUDY, dict.fromkeys(map(str, range(51)), SITES["a"]), "50"),
        (KEPT, {"a": SITES["a"]}, "keepers"),
    ],
)
def test_what_cannot_work_is_refused_before_a_process_starts(monkeypatch, study, sites, cause):
    monkeypatch.setattr(subprocess, "Popen", None)
    with pytest.raises(fc.InputError, match=cause):
        run_deployment(study, sites)


@pytest.mark.deployment
def test_the_example_app_trains_and_calibrates_in_flowers_simulation(scratch):
    with simulating(scratch) as flwr:
        settings = "num-supernodes=4 init-args-num-cpus=1 client-resources-num-cpus=1"
        run = flwr("run", "--federation-config", settings, ROOT / "simulations/fedavg")["run-id"]
        flwr.wait(run, (scratch / "earnings-predictor.json").exists, PATIENCE)
    predictor = fc.load(scratch / "earnings-predictor.json")
    assert len(predictor.sites) == 4
    assert predictor.simulated
    assert not (scratch / "earnings-ledger.sqlite").exists()
    assert predictor.study.model.startswith("weights ")
    assert predictor.threshold() < 17  # With no training it would be above 30.
