"""Files, frames and simulations find the same columns, and refuse the same unclear ones."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.experiments.population import Population
from fedcredal.site.frames import checked_rows
from fedcredal.site.study_table import read_rows

RISKS = np.random.default_rng(0).random(400)
ILL = np.random.default_rng(1).random(400) < RISKS


def three_ways(study, **columns):
    """The rows of a Parquet file, of a frame and of a simulation's frame."""
    frame = pl.DataFrame(columns | {"Site": ["a"] * len(RISKS)})
    frame.write_parquet("t.parquet")

    return [
        read_rows(study, "t.parquet").rows,
        checked_rows(study, frame, frame["LABEL"]),
        Population.of(study, frame).scored.rows,
    ]


def test_letter_case_counts_alike_for_outputs_groups_and_people(desk):
    study = desk.study(groups=["x", "y"], unit="person")
    people = np.arange(400) // 2
    given = {"Group": ["x", "y"] * 200, "PERSON": people}
    for rows in three_ways(study, Prediction=RISKS, LABEL=RISKS, **given):
        assert rows.outputs[:, 0].tolist() == RISKS.tolist()
        assert rows.groups.tolist() == [0, 1] * 200
    frame = pl.read_parquet("t.parquet")
    assert checked_rows(study, frame, RISKS).size == 200
    for table in ("t.parquet", frame):
        assert Population.of(study, table).unit.max() == 199


@pytest.mark.parametrize(("listed", "other"), [(">=65", "<65"), ("HER2+", "HER2-")])
def test_only_case_and_spaces_make_a_near_miss(desk, listed, other):
    study, given = desk.study(groups=[listed]), {"prediction": RISKS, "LABEL": RISKS}
    for rows in three_ways(study, **given, group=[listed, other] * 200):
        assert rows.groups.tolist() == [0, -1] * 200
    with pytest.raises(fc.InputError, match="nearly"):
        three_ways(study, **given, group=[listed, " ".join(listed.lower())] * 200)


def test_true_is_the_class_1_and_a_float32_may_round_past_1(desk):
    risks = np.append(RISKS[1:], 1.0000001).astype(np.float32)
    assert risks[-1] > 1
    for rows in three_ways(desk.study(classes=[0, 1]), **{"1": risks}, LABEL=ILL):
        assert rows.labels.tolist() == ILL.astype(int).tolist()
        assert rows.outputs[-1].tolist() == [0, 1]
    with pytest.raises(fc.InputError, match="0 to 1"):
        three_ways(desk.study(classes=[0, 1]), **{"1": RISKS + 0.01}, LABEL=ILL)


def test_one_number_a_row_must_be_named_if_only_the_first_class_is_listed(desk):
    study = desk.study(classes=["cancer", "healthy"], per_class={"cancer": 0.1})
    labels = np.where(ILL, "cancer", "healthy")
    predictor = fc.aggregate(study, [fc.release(study, {"cancer": RISKS}, labels, site="a")])
    for call in (
        lambda: fc.release(study, RISKS, labels, site="a"),
        lambda: fc.release(study, RISKS[:, None], labels, site="a"),
        lambda: fc.audit(predictor, RISKS, labels),
        lambda: fc.recheck(predictor, RISKS, labels, site="a", epsilon=1, ledger=fc.Ledger()),
        lambda: predictor.predict_set(RISKS),
        lambda: checked_rows(study, RISKS, labels, bears_invalid=True),
    ):
        with pytest.raises(fc.InputError, match=r"\{'cancer': risks\}"):
            call()
    for named in ({"Cancer": RISKS}, pl.Series("cancer", RISKS), pl.Series("healthy", 1 - RISKS)):
        assert 0.9 <= predictor.predict_set(named)[ILL, 0].mean() < 0.92


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_a_one_sided_cqr_needs_only_its_own_bound(desk, side):
    study, labels = desk.study(score="cqr", side=side), RISKS + ILL
    both = {"lower": RISKS - 1, "upper": RISKS + 1}
    ends = []
    for given in (both, {side: both[side]}, both[side]):
        predictor = fc.aggregate(study, [fc.release(study, given, labels, site="a")])
        ends.append(predictor.predict_interval(given).tolist())
    desk.table(**{side: both[side]}, label=labels)
    desk.calibrate()
    found = desk.run("predict p.json t.csv").table["interval_lower", "interval_upper"]
    assert ends[0] == ends[1] == ends[2] == found.cast(pl.Float64).to_numpy().tolist()


def test_one_hot_labels_are_named_as_the_cause(desk):
    study, hot = desk.study(classes=["a", "b"]), np.eye(2)[ILL.astype(int)]
    for labels in (hot, hot.tolist(), pl.DataFrame(hot)):
        with pytest.raises(fc.InputError, match="one-hot"):
            fc.release(study, RISKS, labels, site="a")
    desk.table(b=RISKS, label_a=hot[:, 0], label_b=hot[:, 1])
    assert "one-hot" in desk.refused(
        "release study.toml t.csv --site a --dry-run --allow-non-private"
    )


def test_a_custom_score_is_asked_only_about_each_rows_own_label():
    asked = []

    def scorer(outputs, labels):
        asked.append(len(labels))
        return -outputs[np.arange(len(labels)), labels]

    study = fc.Study(score="custom:own", classes=list(range(1000)), epsilon=4)
    outputs = np.random.default_rng(0).random((500, 1000))
    fc.release(study, outputs, np.arange(500), site="a", scorer=scorer, ledger=fc.Ledger())
    assert sum(asked) <= 4 * 500


@pytest.mark.parametrize("labels", [ILL, ILL.astype(int)])
def test_init_takes_a_named_risk_with_no_classes(desk, labels):
    desk.table(RISK=RISKS, age=np.arange(400), label=labels)
    assert not desk.run("init t.csv --column 1=RISK").err
    assert fc.Study.load("study.toml").per_class == {"1": 0.1}


def test_init_takes_a_pattern_with_no_classes(desk):
    desk.table(p_a=RISKS, p_b=1 - RISKS, age=np.arange(400), label=np.where(ILL, "a", "b"))
    assert not desk.run("init t.csv --column '*=p_*'").err
    assert fc.Study.load("study.toml").classes == ("a", "b")


@pytest.mark.parametrize("header", ["prediction", "guess", "1"])
def test_init_never_advises_a_predicted_class_as_the_risk(desk, header):
    desk.table(**{header: (RISKS > 0.5).astype(int)}, label=ILL.astype(int))
    error = desk.refused("init t.csv")
    assert "predict_proba" in error
    assert f"1={header}" not in error


def test_unused_shares_are_refused_but_what_was_stored_with_them_opens(desk):
    keys = {"score": "lac", "classes": ["a", "b", "c"], "private": False}
    keys |= {"class_shares": {"a": 0.3}}
    with pytest.raises(fc.InputError, match="class_shares"):
        fc.Study(**keys)
    desk.classes()
    stored = fc.Study.received(keys)
    stored.save("study.toml")
    assert "`per_class`" in desk.refused("plan study.toml --rows 1000")
    assert "`per_class`" in desk.refused(
        "release study.toml t.csv --site a -o a.json --allow-non-private"
    )
    release = fc.release(
        fc.Study(**keys | {"class_shares": None}), [[1, 0, 0]] * 20, ["a"] * 20, site="a"
    )
    earlier = release.model_copy(update={"study": stored.fingerprint})
    fc.aggregate(fc.Study.load("study.toml"), [earlier]).save("p.json")
    assert fc.load("p.json").study == stored


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["plan study.toml --rows 5000", "refine study.toml --public t.csv"]
)
def test_a_study_that_a_person_wrote_or_edited_is_kept_unless_forced(desk, command):
    desk.study(epsilon=1)
    desk.numbers()
    Path("mine.toml").write_text('score = "absolute"\nepsilon = 2\n')
    assert "--force" in desk.refused(f"{command} -o mine.toml")
    desk.run(f"{command} -o mine.toml --force")
    desk.run(f"{command} -o mine.toml")
    Path("mine.toml").write_text(Path("mine.toml").read_text() + "# Agreed in May.\n")
    assert "--force" in desk.refused(f"{command} -o mine.toml")


def test_a_users_table_with_intervals_is_kept_unless_forced(desk):
    desk.study()
    desk.numbers()
    desk.calibrate()
    for own in ({"id": [1]}, {"prediction": [1], "label": [1]}):
        desk.table("mine.csv", **own, interval_lower=[0], interval_upper=[1], note=["checked"])
        assert "--force" in desk.refused("predict p.json t.csv -o mine.csv")
    desk.run("predict p.json t.csv -o mine.csv --force --at 0")
    desk.run("predict p.json t.csv -o mine.csv")
    desk.refused("predict p.json t.csv -o north.json --force")


@pytest.mark.slow
@pytest.mark.parametrize("held", ["h.tsv", "h.csv.gz", "h.tsv.gz", "h.parquet"])
@pytest.mark.parametrize("source", ["t.parquet", "t32.parquet", "t.csv"])
def test_held_out_rows_are_read_back_as_they_were(desk, source, held):
    study = desk.study(epsilon=4)
    values = (np.random.default_rng(0).integers(100, 900, (2, 600)) * 10 + 1) / 1000
    frame = pl.DataFrame({"prediction": values[0], "label": values[1]})
    frame.write_parquet("t.parquet")
    frame.cast(pl.Float32).write_parquet("t32.parquet")
    frame.write_csv("t.csv")
    for _ in range(2):
        desk.run(
            f"release study.toml {source} --site a -o a.json --hold-back 0.3 --held-out {held}"
        )
    assert set(read_rows(study, held).rows.labels) < set(read_rows(study, source).rows.labels)


def test_a_dry_run_refuses_a_held_out_file_that_cannot_be_written(desk):
    desk.study(epsilon=4)
    desk.numbers()
    command = "release study.toml t.csv --site a --dry-run --hold-back 0.3 --held-out h.xls"
    assert ".xls" in desk.refused(command)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_of_several_sites_under_another_header_are_not_released_as_one_sites(desk, suffix):
    desk.study(score="absolute", epsilon=1)
    hospitals = ["north", "north", "south"] * 500
    table = pl.DataFrame({"prediction": 0.0, "label": np.arange(1500) / 7, "hospital": hospitals})
    getattr(table, f"write_{suffix}")(f"t.{suffix}")
    command = f"release study.toml t.{suffix} --site north -o north.json"
    assert "site=hospital" in desk.refused(command)
    desk.run(f"{command} --column site=- --dry-run")
    desk.run(f"{command} --column site=hospital")
    assert fc.load("north.json").rows == 1000
    with pytest.raises(fc.InputError, match="hospital"):
        fc.release(fc.Study.load("study.toml"), table, site="north")


def test_a_server_cannot_probe_a_sites_other_columns_with_the_names_of_sites():
    table = pl.DataFrame({"prediction": 0.0, "label": range(1000), "ward": ["burns", "icu"] * 500})
    study = fc.Study(score="absolute", epsilon=1, sites=["north", "burns", "icu"])
    assert fc.release(study, table, site="north").rows == 1000


@pytest.mark.parametrize(
    ("cells", "asked"),
    [
        (["North"] * 997 + ["South"] * 3, True),
        (["north", "North", "NA", None] * 250, False),
        (pl.Series([2**30] * 1000, dtype=pl.Int32).cast(pl.Date), False),
    ],
)
def test_only_another_sites_name_beside_ones_own_raises_the_question(cells, asked):
    table = pl.DataFrame({"prediction": 0.0, "label": range(1000), "other": cells})
    study = fc.Study(score="absolute", private=False)
    with pytest.raises(fc.InputError, match="other") if asked else nullcontext():
        assert fc.release(study, table, site="north").rows == 1000
