import tomllib
from pathlib import Path

import pytest

import fedcredal as fc

SITES = ("a", "b", "c")
FILES = "a.json b.json c.json"
TALLIES = "north.json south.json"


@pytest.fixture
def kept(desk):
    """A desk with two keepers, and a study of one pool that names them."""
    lines = [desk.run(f"keeper create {name}.keeper").out for name in ("north", "south")]
    keys = {"epsilon": 2, "guarantee": "pooled", "sites": dict.fromkeys(SITES, 1000)}
    ranges = {"threshold_range": (1, 3), "prediction_range": (-3, 3)}
    desk.study(**keys, **ranges, keepers=tomllib.loads("".join(lines)))
    for seed, site in enumerate(SITES):
        desk.numbers(f"{site}.csv", seed=seed)
    return desk


def answer(desk, command="release study.toml", options="", sites=SITES):
    runs = (desk.run(f"{command} {s}.csv --site {s} -o {s}.json {options}") for s in sites)
    return [run.out for run in runs][-1]


def tally(desk, files=FILES):
    for name in ("north", "south"):
        desk.run(f"keeper tally {name}.keeper {files} -o {name}.json")


def start_anew():
    for name in f"{FILES} {TALLIES}".split():
        Path(name).unlink()


def test_a_keepers_line_goes_in_a_study_and_its_file_is_never_replaced(desk):
    lines = [desk.run(f"keeper create '{name}.keeper'").out for name in ("st mary", "south")]
    assert desk.run("keeper show south.keeper").out == lines[1]
    assert "south.keeper" in desk.refused("keeper create south.keeper")
    desk.numbers()
    assert "t.csv" in desk.refused("keeper show t.csv")
    assert "2 to 5" in desk.refused(f"init t.csv --keeper '{lines[0]}'")
    desk.run(f"init t.csv --keeper '{lines[0]}' --keeper '{lines[1]}'")
    assert fc.Study.load("study.toml").keepers == tomllib.loads("".join(lines))


@pytest.mark.slow
def test_surveys_releases_and_rechecks_all_go_through_the_keepers(kept):
    answer(kept, "survey study.toml")
    tally(kept)
    kept.run(f"refine study.toml {FILES} {TALLIES} -o shaped.toml")
    start_anew()
    answer(kept, "release shaped.toml")
    tally(kept)
    said = kept.run(f"aggregate shaped.toml {TALLIES} {FILES} -o p.json").out
    assert "north, south" in said
    start_anew()
    for seed, site in enumerate(SITES, 10):
        kept.numbers(f"{site}.csv", seed=seed, spread=3)
    assert "collude" in answer(kept, "recheck p.json", "--epsilon 1 --cohort Q2")
    assert "tally" in kept.refused(f"monitor p.json {FILES}")
    tally(kept)
    assert "SHORT" in kept.run(f"monitor p.json {FILES} {TALLIES}", code=5).out
    kept.run(f"report p.json {FILES} {TALLIES} -o p.html")
    assert "honest" in Path("p.html").read_text("utf-8")


def test_a_tally_that_was_recorded_but_not_written_is_given_again(kept):
    answer(kept)
    recorded = fc.Keeper("north.keeper").tally([fc.load(name) for name in FILES.split()])
    tally(kept)
    tally(kept, f"{FILES} {TALLIES}")
    assert fc.load("north.json") == recorded


def test_a_tally_replaces_only_the_keepers_own_and_a_bad_path_records_nothing(kept):
    answer(kept)
    kept.run(f"keeper tally south.keeper {FILES} -o south.json")
    for path in ("north.keeper", "south.keeper", "south.json", "a.json", "a.csv", "no/such.json"):
        assert path in kept.refused(f"keeper tally north.keeper {FILES} -o {path}")
    assert "a.csv" in kept.refused("keeper tally north.keeper a.csv -o north.json")


def test_a_tally_of_other_files_or_from_a_stranger_is_refused_by_name(kept):
    answer(kept)
    tally(kept, "a.json b.json")
    error = kept.refused(f"aggregate study.toml {FILES} {TALLIES}")
    assert "north.json" in error
    assert "'c'" in error
    tally(kept, f"{FILES} --anyway")
    assert "north.json: " in kept.refused(f"aggregate study.toml a.json b.json {TALLIES}")
    assert "'south'" in kept.refused(f"aggregate study.toml {FILES} north.json")
    stranger = fc.Keeper.create("x.keeper").public_key
    fc.load("north.json").model_copy(update={"keeper": stranger}).save("x.json")
    assert "x.json: " in kept.refused(f"aggregate study.toml {FILES} {TALLIES} x.json")
    kept.run(f"aggregate study.toml {FILES} {TALLIES}")


def test_the_statement_and_its_page_name_the_keepers_and_what_collusion_shows(kept):
    said = kept.run("release study.toml a.csv --site a --dry-run --statement s.html").out
    for text in (said, Path("s.html").read_text("utf-8")):
        assert f"south = {fc.Keeper('south.keeper').public_key}" in text
        assert "collude" in text
        assert "exact counts" in text
        assert "noisy counts" not in text


def test_a_stored_answer_is_described_as_it_was_made_whatever_the_option_says(kept):
    answer(kept, sites="ab")
    for more in ("-o again.json", "--dry-run"):
        error = kept.refused(f"release study.toml a.csv --site a --own-noise {more}", code=4)
        assert "sealed" in error
    for options in ("--own-noise", ""):
        said = answer(kept, options=options, sites="c")
        assert "own noise" in said
        assert "collude" not in said
        assert not fc.load("c.json").sealed
    tally(kept)
    assert "for 2 sites" in kept.run(f"aggregate study.toml {FILES} {TALLIES}").out


def test_the_ledger_exports_a_sealed_release_whole(kept):
    answer(kept, sites="a")
    [path] = kept.run("ledger --export out --json").json["exported"]
    assert fc.load(path) == fc.load("a.json")
    assert len(fc.load(path).sealed.shares) == 2


def test_plan_and_a_refusal_advise_keepers_before_epsilon_and_no_key_is_made_up(kept):
    keepers = fc.Study.load("study.toml").keepers
    sites = {f"s{k}": 10 for k in range(100)}
    study = kept.study(epsilon=1, guarantee="pooled", threshold_range=(1, 3), sites=sites)
    kept.numbers(rows=10)
    error = kept.refused("release study.toml t.csv --site s0 -o s0.json", code=3)
    assert error.index("`keepers`") < error.index("epsilon =")
    plan = kept.run("plan study.toml --json -o advised.toml").json
    assert plan["advice"].index("`keepers`") < plan["advice"].index("epsilon =")
    assert fc.Study.load("advised.toml").keepers is None

    with_keepers = fc.plan(study.replace(keepers=keepers))
    coverage = with_keepers.pools["all sites"][1]
    assert f"{coverage:.1%}" in plan["keepers"]
    assert (with_keepers.useful, with_keepers.keepers) == (True, None)
    assert with_keepers.outlooks[0].coverage == pytest.approx(coverage)
    assert with_keepers.trades[-1].useful


@pytest.mark.slow
def test_a_folder_serves_for_its_files_and_the_missing_sites_are_named(kept):
    answer(kept, sites="ab")
    assert "'c'" in kept.refused("keeper tally north.keeper . --study study.toml -o north.json")
    answer(kept, sites="c")
    [name] = {kept.run(f"keeper tally {k}.keeper . --dry-run").out for k in ("north", "south")}
    assert name.split()[1].strip(".") in kept.run("keeper tally north.keeper . -o north.json").out
    for _ in range(2):
        tally(kept, ".")
        kept.run("aggregate study.toml . -o p.json")
    assert fc.load("p.json").sites == SITES
    for seed, site in enumerate("ab", 10):
        kept.numbers("new.csv", seed=seed, spread=3)
        kept.run(f"recheck p.json new.csv --site {site} --epsilon 1 --cohort Q2 -o {site}2.json")
    for keeper in ("north", "south"):
        kept.run(f"keeper tally {keeper}.keeper a2.json b2.json -o {keeper}2.json")
    assert "'c'" in kept.run("monitor p.json .", code=5).err
    kept.run("report p.json . -o p.html")
