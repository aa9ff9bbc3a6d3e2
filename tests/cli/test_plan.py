import fedcredal as fc


def test_a_small_site_stops_a_large_one_until_the_advice_is_taken(desk):
    study = desk.study(epsilon=1, sites={"large": 3000, "small": 300})
    desk.numbers("large.csv", 3000)
    desk.numbers("small.csv", 300, seed=1)
    plan = desk.run("plan study.toml --json", code=3).json
    assert plan["sites"]["small"] == [300, None]
    assert 'guarantee = "coverage"' in desk.run("plan study.toml", code=3).out
    error = desk.refused("release study.toml large.csv --site large -o large.json", code=3)
    assert "site 'small'" in error

    study.replace(**plan["changes"]).save("study.toml")
    assert "useful releases" in desk.run("plan study.toml").out
    desk.calibrate(large="large.csv", small="small.csv")
    assert fc.load("p.json").sites == ("large", "small")


def test_without_sizes_it_gives_the_least_rows_of_each_guarantee(desk):
    desk.study(epsilon=1)
    plan = desk.run("plan study.toml --json").json
    least = {each["guarantee"]: each["least_rows"] for each in plan["outlooks"]}
    assert least["coverage"] < least["superset"]
    assert least["pooled"] > least["coverage"]
    desk.run(f"plan study.toml --rows {least['superset']}")
    desk.run(f"plan study.toml --rows {least['superset'] - 1}", code=3)
    desk.run(f"plan study.toml --rows {least['superset']} --hold-back 0.1", code=3)


def test_senseless_sizes_are_refused(desk):
    desk.study(epsilon=1)
    for options in ("--rows 0", "--rows 10000000000", "--sites 0", "--rows 900 --hold-back 20"):
        desk.refused(f"plan study.toml {options}")


def test_a_long_tail_keeps_its_epsilon_and_the_advised_study_can_be_written(desk):
    sizes = {"north": 4000, "south": 2500, **{f"clinic {k}": 60 + 10 * k for k in range(15)}}
    desk.study(epsilon=1, sites=sizes, threshold_range=(1, 3))
    said = desk.run("plan study.toml -o advised.toml").out
    assert "'clinic 0', " in said
    advised = fc.Study.load("advised.toml")
    assert (advised.epsilon, len(advised.pools["small sites"])) == (1, 15)
    assert "useful releases" in desk.run("plan advised.toml").out
    desk.numbers(rows=60)
    statement = desk.run("release advised.toml t.csv --site 'clinic 0' -o c.json").out
    assert "'small sites'" in statement
    assert "NOT covered" in statement
