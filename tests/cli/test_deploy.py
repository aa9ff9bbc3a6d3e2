"""The deployment commands' checks, and the files in sites/ and server/. No server is started."""

import re
import runpy
import shlex
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fedcredal as fc
from fedcredal.flower.calibration import expected_sites
from fedcredal.flower.deploy.site_file import SiteFile
from tests.flower.consortium import CLASSES, MARKER, ROOT, STUDY, Consortium, command


@pytest.fixture
def consortium(tmp_path):
    return Consortium(tmp_path)


@pytest.fixture
def north(consortium):
    return consortium.add_site("north", budget="3,1e-5")


def test_check_says_what_an_answer_would_cost_and_spends_nothing(consortium, north, capsys):
    assert command("site", "check", north) == 0
    assert re.search("1,000.*epsilon = 1,.*1e-06", capsys.readouterr().out)
    assert not consortium.ledger("north").entries()


def test_a_site_with_a_bad_row_does_not_start_and_tells_its_operator(north, capsys):
    with (north / f"{MARKER}.csv").open("a") as table:
        table.write("0.2,0.3,0.5,measles,\n")
    assert command("site", "start", north) == 1
    assert re.search("line 1,?002.*measles", capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("delta = 1e-05", "", "'budget.delta'"),
        ("epsilon = 3.0", "epsilon = inf", "'budget.epsilon'"),
        ("epsilon = 3.0", "epsilon = true", "'budget.epsilon'"),
        ("[budget]", "seed = 1\n[budget]", "'seed'"),
        ("[budget]", "[columns]\nlable = 'y'\n[budget]", "'columns.lable'"),
        ('superlink = "', 'superlink = "https://', "HOST:PORT"),
        ('"ca.crt"', '"site.pub"', "PEM"),
        ('"site.key"', '"ca.crt"', "private key"),
        ("version = 1", "version =", "TOML"),
    ],
)
def test_a_mistake_in_the_site_file_is_named(north, capsys, old, new, cause):
    file = north / "site.toml"
    file.write_text(file.read_text().replace(old, new))
    assert command("site", "check", file) == 1
    assert cause in capsys.readouterr().err


def test_a_key_that_others_can_read_is_refused(north, capsys):
    (north / "site.key").chmod(0o644)
    assert command("site", "check", north) == 1
    assert "chmod 600" in capsys.readouterr().err


def test_init_never_replaces_a_key(consortium, north):
    keys = [north / "site.key", consortium.server / "server.key"]
    before = [key.read_bytes() for key in keys]
    assert consortium.server_command("init", consortium.address) == 1
    assert (
        command(
            *("site", "init", north / "study.toml", "rows.csv", "--site", "north", "--dir", north),
            *(
                "--superlink",
                consortium.address,
                "--certificate",
                north / "ca.crt",
                "--budget",
                "1,0",
            ),
        )
        == 1
    )
    assert [key.read_bytes() for key in keys] == before


def test_a_private_key_is_not_taken_for_registration(consortium, north, capsys):
    assert consortium.server_command("register", "north", north / "site.key") == 1
    assert "not leave" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sites", "without", "cause"),
    [(["a"], ["b"], "not among"), (["a"], ["a"], "every site")],
)
def test_a_run_that_cannot_give_a_predictor_is_refused_up_front(sites, without, cause):
    with pytest.raises(fc.InputError, match=cause):
        expected_sites(STUDY.replace(sites=sites), without)


def test_the_app_in_server_is_the_one_that_the_command_runs():
    packaged = ROOT / "fedcredal/flower/deploy/app.toml"
    assert (ROOT / "server/pyproject.toml").read_text() == packaged.read_text()


@pytest.mark.parametrize(
    "unit", ["sites/fedcredal-site.service", "server/fedcredal-server.service"]
)
def test_each_systemd_unit_runs_a_command_that_exists(unit):
    [line] = re.findall("^ExecStart=(.*)", (ROOT / unit).read_text(), re.MULTILINE)
    assert command(*shlex.split(line)[1:], "--help") == 0


def test_the_own_model_example_makes_a_table_that_the_example_site_takes(
    north, monkeypatch, capsys
):
    generator = np.random.default_rng(0)
    records = pd.DataFrame({"age": generator.normal(size=900), "y": generator.choice(CLASSES, 900)})
    monkeypatch.chdir(north)
    records.to_csv("records.csv", index=False)
    joblib.dump(LogisticRegression().fit(records[["age"]], records["y"]), "model.joblib")
    for example in ("server/study.toml", "sites/site.toml"):
        (north / example.split("/")[1]).write_text((ROOT / example).read_text())
    arguments = ["study.toml", "model.joblib", "records.csv", "rows.csv", "--label", "y"]
    monkeypatch.setattr(sys, "argv", ["score_rows.py", *arguments])
    runpy.run_path(str(ROOT / "sites/score_rows.py"), run_name="__main__")
    fc.Ledger("ledger.sqlite").start()
    assert command("site", "check") == 0
    assert "900 rows" in capsys.readouterr().out
    assert SiteFile.load(north).table.stat().st_mode & 0o077 == 0
