import errno
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc

RELEASE = "release study.toml t.csv --site north -o north.json"
HOLD = "--hold-back 0.25 --held-out held.csv"


@pytest.fixture
def desk(desk):
    desk.study(epsilon=1)
    desk.numbers(rows=2000)
    return desk


def test_the_statement_says_what_leaves_and_what_is_not_protected(desk):
    said = desk.run(RELEASE).out
    release = fc.load("north.json")
    assert f"epsilon = {release.epsilon}, delta = {release.delta}" in said
    for words in ("one row", "Leaves", "2,000", "training data"):
        assert words in said


def test_a_dry_run_checks_everything_and_spends_nothing(desk):
    assert desk.run(f"{RELEASE} --dry-run --json").json["epsilon"] == 1
    assert sorted(path.name for path in Path().iterdir()) == ["study.toml", "t.csv"]
    desk.refused(f"{RELEASE} --dry-run --budget 0.5", code=4)


def test_a_rerun_is_free_whatever_the_order_and_format_of_the_rows(desk):
    desk.run(RELEASE)
    shuffled = pl.read_csv("t.csv").sample(fraction=1, shuffle=True, seed=0)
    shuffled.write_excel("t.xlsx")
    shuffled.write_parquet("t.parquet")
    for table in ("t.csv", "t.xlsx", "t.parquet"):
        assert desk.run(f"release study.toml {table} --site north -o b.json --json").json["stored"]
        assert Path("b.json").read_text() == Path("north.json").read_text()
    assert desk.run("ledger --json").json["spent"]["north"]["epsilon"] == "1"


def test_a_changed_table_is_refused_and_the_stored_release_can_be_exported(desk):
    desk.run(RELEASE)
    desk.numbers(rows=2000, seed=1)
    assert "has changed" in desk.refused(f"{RELEASE} --budget 10", code=4)
    (exported,) = desk.run("ledger --export old --json").json["exported"]
    assert fc.load(exported) == fc.load("north.json")


def test_a_second_study_needs_a_budget(desk):
    desk.run(RELEASE)
    desk.study(epsilon=0.75)
    assert "1.75" in desk.refused(RELEASE, code=4)
    desk.run(f"{RELEASE} --budget 1.75")
    assert "epsilon = 1.75" in desk.run("ledger").out


def test_the_default_ledger_is_private_and_in_the_state_folder(desk, monkeypatch, tmp_path):
    monkeypatch.delenv("FEDCREDAL_LEDGER")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert fc.Ledger().path.is_relative_to(tmp_path)
    assert not desk.run("ledger --json").json["spent"]
    path = Path(desk.run(f"{RELEASE} --json").json["ledger"])
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_study_cannot_switch_privacy_off_by_itself(desk):
    desk.study()
    assert "--allow-non-private" in desk.refused(RELEASE, code=4)
    assert "NONE" in desk.run(f"{RELEASE} --allow-non-private").out
    desk.refused(RELEASE, code=4)
    assert "NOT private" in desk.run("ledger").out
    desk.study(epsilon=1)
    assert "not private" in desk.run(RELEASE).err


def test_the_statement_of_a_study_of_people_does_not_publish_the_number_of_rows(desk):
    desk.study(epsilon=1, unit="person")
    desk.numbers(rows=2000, Person=np.arange(2000) // 2)
    said = desk.run(RELEASE).out
    assert "1,000 people in 2,000 rows" in said
    assert said.count("2,000") == 1


def test_columns_can_be_renamed(desk):
    desk.table(guess=[0.0] * 1000, y=range(1000), ward=["north"] * 900 + ["south"] * 100)
    renamed = "--column prediction=guess --column label=y"
    assert "'clinic'" in desk.refused(f"{RELEASE} {renamed} --column site=clinic")
    assert "scale" in desk.refused(f"{RELEASE} {renamed} --column scale=y")
    assert desk.run(f"{RELEASE} {renamed} --column site=ward --json").json["rows"] == 900


@pytest.mark.parametrize(
    "output", ["t.csv", "link.csv", "study.toml", "ledger.sqlite", "missing/north.json", "."]
)
def test_a_bad_output_is_refused_before_spending(desk, output):
    Path("link.csv").symlink_to("t.csv")
    assert "cannot write" in desk.refused(f"release study.toml t.csv --site north -o {output}")
    desk.refused(f"{RELEASE} --hold-back 0.2 --held-out {output}")


def test_a_release_that_could_not_be_written_is_not_paid_for_twice(desk, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = '{"format": "fedcredal-release"}'
    Path("north.json").write_text(earlier)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", full)
        assert "at no cost" in desk.run(RELEASE, code=1).err
    assert Path("north.json").read_text() == earlier
    assert desk.run(f"{RELEASE} --json").json["stored"]


def test_held_back_people_stay_whole_and_are_the_same_on_a_rerun(desk):
    desk.study(epsilon=1, unit="person")
    desk.numbers(rows=4000, person=[f"{k % 2000:06d}" for k in range(4000)], note=["x"] * 4000)
    assert desk.run(f"{RELEASE} {HOLD} --json").json["rows"] == 1500
    held, table = (pl.read_csv(path, infer_schema=False) for path in ("held.csv", "t.csv"))
    assert held["person"].n_unique() == 500
    assert held.equals(table.filter(pl.col("person").is_in(held["person"].to_list())))
    assert Path("held.csv").stat().st_mode & 0o777 == 0o600

    table.reverse().write_csv("t.csv")
    assert desk.run(f"{RELEASE} {HOLD} --json").json["stored"]
    assert pl.read_csv("held.csv", infer_schema=False).equals(held)
    desk.refused(f"{RELEASE} --hold-back 0.3 --held-out held.csv", code=4)


def test_held_back_rows_are_exactly_those_that_the_release_did_not_use(desk):
    desk.study()
    desk.table(prediction=[0] * 40, label=range(1, 41))
    desk.run(f"{RELEASE} {HOLD} --allow-non-private")
    used = fc.load("north.json").body.thresholds
    assert sorted([*used, *pl.read_csv("held.csv")["label"]]) == list(range(1, 41))


def test_holding_back_too_much_is_given_as_the_cause(desk):
    assert "holding back" in desk.refused(f"{RELEASE} --hold-back 0.9 --held-out h.csv", code=3)
    desk.run(f"{RELEASE} --hold-back 0.2", code=2)


def test_an_output_never_replaces_a_file_of_another_kind(desk):
    desk.study(epsilon=4)
    desk.numbers()
    desk.numbers("other.csv", seed=1)
    release = "release study.toml t.csv --site north"
    assert "other.csv" in desk.refused(f"{release} -o other.csv")
    desk.run(f"{release} -o r.json")
    assert "other.csv" in desk.refused("aggregate study.toml r.json -o other.csv")
    desk.run("aggregate study.toml r.json")
    assert "settings" in desk.refused("predict predictor.json t.csv -o study.toml")


def test_a_new_ledger_is_announced_and_an_empty_file_is_not_one(desk):
    desk.study(epsilon=1)
    desk.numbers()
    command = "release study.toml t.csv --site north -o north.json"
    assert ["NEW ledger" in desk.run(command).out for _ in range(2)] == [True, False]
    Path("ledger.sqlite").write_bytes(b"")
    assert "empty" in desk.run(command, code=1).err


def test_cohorts_are_accounted_apart_and_added_up_for_a_person_in_all(desk):
    desk.study(epsilon=1, model="v1")
    for seed in (1, 2):
        desk.numbers(seed=seed)
        desk.run(f"release study.toml t.csv --site north -o north.json --cohort Q{seed}")
    third = "release study.toml t.csv --site north -o north.json --cohort Q3"
    assert "new cohort" in desk.refused(third, code=4)
    assert "'v2'" in desk.refused(f"{third} --model v2")
    spent = desk.run("ledger --json").json["spent"]["north"]
    assert (spent["epsilon"], spent["on_operators_word"]["epsilon"]) == ("2", "1")
    desk.run("aggregate study.toml north.json -o p.json")
    desk.numbers(model=["v2"] * 1000)
    assert "'v2'" in desk.refused("predict p.json t.csv")


def test_held_back_rows_can_be_rechecked_though_some_have_no_identifier(desk):
    desk.numbers(rows=2000, patient_id=[f"p{k}" if k % 9 else None for k in range(2000)])
    desk.run(f"{RELEASE} {HOLD} --column person=patient_id")
    desk.run("aggregate study.toml north.json -o p.json")
    desk.run("recheck p.json held.csv --site north --epsilon 1 -o r.json")
    assert fc.Ledger().totals("north").most.epsilon == 1


def test_a_dry_run_shows_the_preview_and_the_page_to_sign_does_not(desk):
    desk.study(epsilon=1)
    desk.table(prediction=np.arange(1000), label=np.arange(1000) + 61.5)
    dry_run = f"{RELEASE} --dry-run --statement page.html"
    assert "width of 123" in " ".join(desk.run(dry_run).out.split())
    assert "width of" not in Path("page.html").read_text(encoding="utf-8")
    facts = desk.run(f"{RELEASE} --dry-run --json").json
    assert facts["read_as"] == "1,000 rows"
    assert "NOT private" in facts["preview"]
    assert "width of" not in str(facts["statement"])
