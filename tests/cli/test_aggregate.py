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
    assert "north.json" in desk.refused("aggregate study.toml -o north.json south.json")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("south.json", "aggregate study.toml north.json south.json"),
        ("p.json", "predict p.json t.csv"),
        ("p.json", "audit p.json t.csv"),
    ],
)
def test_a_bad_file_is_refused_by_name(desk, name, command):
    path = Path(name)
    for content, cause in ((path.read_bytes()[:-40], "truncated"), (b"\xff\xfe\0", "UTF-8")):
        path.write_bytes(content)
        result = desk.run(command, code=1)
        assert name in result.err
        assert cause in result.err
        assert not result.out
    path.unlink()
    assert name in desk.refused(command)
