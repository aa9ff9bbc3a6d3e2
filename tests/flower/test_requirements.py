import sqlite3
import subprocess
import sys

import pytest

import fedcredal as fc
from fedcredal.flower.deploy import requirements


@pytest.mark.slow
@pytest.mark.parametrize("command", ["site start", "site check", "server start", "server sites"])
def test_another_flower_is_named_before_any_of_it_is_imported(command):
    code = f"""
import sys
from fedcredal.cli.main import main
from fedcredal.flower.deploy import requirements
requirements.version = lambda _: "1.43.0"
try:
    main({command.split()})
finally:
    print("flwr" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "needs flwr 1.42.x, not 1.43.0" in done.stderr
    assert "`deploy` extra" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "avoided"),
    [
        ("experiments.sweeps", {"flwr", "fedcredal.flower.deploy.coordinator"}),
        ("flower.deploy.superlink", {"flwr", "httpx", "uvicorn", "fedcredal.study.study"}),
        ("flower.deploy.processes", {"flwr", "numpy"}),
    ],
)
def test_what_runs_with_any_flower_imports_no_part_of_a_deployment(module, avoided):
    code = f"import sys, fedcredal.{module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert avoided.isdisjoint(imported)


def test_an_old_sqlite_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(fc.InputError, match="SQLite"):
        requirements.check_sqlite()


@pytest.mark.parametrize(
    "check", [requirements.check_simulation, lambda: requirements.check_deployment("A site")]
)
def test_windows_is_refused_by_name(monkeypatch, check):
    monkeypatch.setattr(requirements, "os", type("os", (), {"name": "nt"}))
    with pytest.raises(fc.InputError, match="Windows"):
        check()
