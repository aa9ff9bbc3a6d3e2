"""A command replaces only its own earlier output, and leaves no draft behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "release study.toml t.csv --site north -o north.json"
# Stops the command with a signal while its draft is open, and prints the draft's folder's mode.
_STOPPED = """
import os, pathlib, sys
from fedcredal.cli.main import main
def stop(descriptor):
    print(*(oct(p.stat().st_mode & 0o777) for p in pathlib.Path().glob(".fedcredal-*")), flush=True)
    os.kill(os.getpid(), int(sys.argv[1]))
os.fsync = stop
main(sys.argv[2:])
"""


@pytest.fixture
def ready(desk):
    desk.study(epsilon=1)
    desk.numbers()
    desk.calibrate()
    return desk


def stopped(number, command):
    arguments = [sys.executable, "-c", _STOPPED, str(int(number)), *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True)


def hidden():
    return [name for name in os.listdir() if name.startswith(".")]  # noqa: PTH208


@pytest.mark.parametrize("name", ["site.key", "model.joblib", "other.csv", "north.json"])
def test_predict_replaces_only_a_table_of_predictions(ready, name):
    Path("site.key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n")
    Path("model.joblib").write_bytes(bytes(range(256)))
    ready.numbers("other.csv", seed=1)
    assert name in ready.refused(f"predict p.json t.csv -o {name}")
    for _ in range(2):
        ready.run("predict p.json t.csv -o out.csv")


def test_a_rerun_replaces_no_other_file_with_its_held_back_rows(desk):
    desk.study(epsilon=2)
    desk.numbers()
    desk.numbers("precious.csv", seed=1)
    for _ in range(2):
        assert "precious.csv" in desk.refused(f"{RELEASE} --hold-back 0.2 --held-out precious.csv")
        desk.run(f"{RELEASE} --hold-back 0.2 --held-out new.csv")


def test_a_dry_run_that_holds_back_writes_nothing(desk):
    desk.study(epsilon=2)
    desk.numbers()
    desk.run(f"{RELEASE} --hold-back 0.2 --held-out new.csv --dry-run")
    assert sorted(path.name for path in Path().iterdir()) == ["study.toml", "t.csv"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_draft_is_private_and_goes_at_once_on_a_signal(ready, number):
    done = stopped(number, "predict p.json t.csv -o out.csv")
    assert (done.stdout, done.returncode) == ("0o700\n", 128 + number)
    assert not hidden()
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_the_draft_of_a_killed_release_goes_on_the_next_run(ready):
    assert stopped(signal.SIGKILL, RELEASE).stdout == "0o700\n"
    assert hidden()
    subprocess.run(
        [sys.executable, "-m", "fedcredal", *RELEASE.split()], check=True, capture_output=True
    )
    assert not hidden()


def test_an_option_that_is_given_twice_is_refused(ready):
    assert "twice" in ready.run("predict p.json t.csv --alpha 0.1 --alpha 0.2", code=2).err
