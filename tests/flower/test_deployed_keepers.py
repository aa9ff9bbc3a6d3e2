"""A deployment of real processes, in which two of three sites are also keepers."""

import json
from contextlib import closing

import polars as pl
import pytest

import fedcredal as fc
from tests.flower.consortium import MARKER, SITES, STUDY, Consortium, write_table

pytestmark = pytest.mark.deployment


def test_keepers_tally_a_run_a_rerun_with_a_site_gone_and_a_recheck(tmp_path, capsys):
    keepers = {name: fc.Keeper.create(tmp_path / f"{name}.keeper") for name in SITES[:2]}
    keys = {name: keeper.public_key for name, keeper in keepers.items()}
    study = STUDY.replace(name="kept", guarantee="pooled", keepers=keys)

    with closing(Consortium(tmp_path)) as consortium:

        def start(name, setting):
            file = tmp_path / name / "site.toml"
            file.write_text(f"{setting}\n{file.read_text()}")
            consortium.start_site(name)

        consortium.start_server()
        for name in SITES:
            consortium.add_site(name, study=study)
            start(name, f'keeper = "../{name}.keeper"' if name in keepers else "")
        consortium.await_server()
        for name in SITES:
            consortium.register(name)
        consortium.await_online(*SITES)

        assert consortium.run(study) == 0
        predictor = fc.load(consortium.out(study))
        assert "keeper south: tallied 3 answers" in capsys.readouterr().out
        releases = [paid for name in SITES for paid in consortium.paid_for(name, study)]
        tallies = [keeper.tally(releases) for keeper in keepers.values()]
        assert predictor == fc.aggregate(study, releases + tallies)

        consortium.stop("east")
        assert consortium.run(study, "--without", "east") == 0
        assert "east: stays in with its kept release" in capsys.readouterr().out
        assert fc.load(consortium.out(study)) == predictor

        write_table(tmp_path / "east" / f"{MARKER}.csv", seed=1)
        start("east", 'cohort = "Q2"')
        consortium.await_online("east")
        out, others = tmp_path / "rechecks", ("--without", "north", "--without", "south")
        code = consortium.server_command(
            "recheck", consortium.out(study), "--epsilon", 0.5, "-o", out, *others
        )
        saved = [fc.load(file) for file in sorted(out.iterdir())]
        assert [document.kind for document in saved] == ["recheck", "tally", "tally"]
        assert code == 6  # One site of three cannot speak for the pool.


def test_a_site_with_no_labels_rechecks_an_alert_through_the_deployment(tmp_path, capsys):
    study = STUDY.replace(
        per_class={"flu": 0.1}, class_shares={"flu": 0.3}, sites=["north"], guarantee="coverage"
    )
    with closing(Consortium(tmp_path)) as consortium:
        folder = consortium.add_site("north")
        study.save(folder / "study.toml")
        table, file = folder / f"{MARKER}.csv", folder / "site.toml"
        rows = pl.read_csv(table)
        release = fc.release(
            study, rows, rows["label"], site="north", ledger=consortium.ledger("north")
        )
        fc.aggregate(study, [release]).save(tmp_path / "p.json")
        rows.drop("label").with_columns(flu=0.0, cold=pl.col("cold") + pl.col("flu")).write_csv(
            table
        )
        file.write_text(f'cohort = "Q2"\n{file.read_text()}')
        consortium.start_server()
        consortium.await_server()
        consortium.register("north")
        consortium.start_site("north")
        consortium.await_online("north")
        capsys.readouterr()
        options = "--epsilon", 0.5, "-o", tmp_path / "rechecks", "--no-labels", "--json"
        assert consortium.server_command("recheck", tmp_path / "p.json", *options) == 5
        assert json.loads(capsys.readouterr().out)["verdicts"][0]["shifted"] == "fallen"
