import json
from pathlib import Path

import pytest


@pytest.fixture
def desk(desk):
    desk.study(sites=["north", "south"])
    desk.numbers("t.csv", 50)
    desk.numbers("s.csv", 50, seed=1, spread=5)
    desk.calibrate(north="t.csv", south="s.csv")
    return desk


def test_it_names_the_site_that_binds(desk):
    result = desk.run("aggregate study.toml south.json north.json --json").json
    assert (result["sites"], result["binding_site"]) == (["north", "south"], "south")


def test_a_missing_site_must_be_left_out_by_name(desk):
    assert "'south'" in desk.refused("aggregate study.toml north.json")
    assert "not covered: south" in desk.run("aggregate study.toml north.json --without south").out


def test_a_release_for_another_study_is_named(desk):
    desk.study(alpha=0.2)
    assert "north.json: " in desk.refused("aggregate study.toml north.json")


def test_a_forgotten_output_name_does_not_cost_a_release(desk):
    assert "would replace a release" in desk.refused(
        "aggregate study.toml -o north.json south.json"
    )


def truncated(path):
    path.write_text(path.read_text()[:-40])


def edited(path):
    path.write_text(path.read_text().replace('"rows": 50', '"rows": 51'))


def oversized(path):
    with path.open("ab") as file:
        file.truncate(10**10)


def newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncated, "truncated"),
        (edited, "edited"),
        (oversized, "too large"),
        (newer, "Upgrade"),
        (lambda path: path.write_text("[" * 100_000), "not complete JSON"),
        (lambda path: path.write_bytes(b"\xff\xfe\0"), "not UTF-8"),
        (Path.unlink, "No such file"),
    ],
)
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("south.json", "aggregate study.toml north.json south.json"),
        ("p.json", "predict p.json t.csv"),
        ("p.json", "audit p.json t.csv"),
    ],
)
@pytest.mark.slow
def test_a_bad_file_is_refused_by_name(desk, damage, cause, name, command):
    damage(Path(name))
    result = desk.run(command, code=1)
    Path(name).unlink(missing_ok=True)
    assert name in result.err
    assert cause in result.err
    assert not result.out
