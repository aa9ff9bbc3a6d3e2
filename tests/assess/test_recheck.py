"""An alert's counts cost the stated epsilon, and their shape is public."""

from itertools import product

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from simulations.benchmarks.lives import calibrated
from tests.assess.alerts import ALERT, risks

GROUPED = ALERT.replace(groups=["f", "m"], group_shares={"f": 0.5, "m": 0.5})
ROWS = 20_000


class Silent(SeededNoise):
    """Adds nothing, and notes what was asked for."""

    def laplace(self, rate, size):
        self.asked = [*getattr(self, "asked", []), (rate, size)]
        return np.zeros(size, dtype=np.int64)


def table_for(study, generator):
    table = risks(generator, ROWS)
    table |= {"group": generator.choice(["f", "m", "x"], ROWS)} if study.groups else {}
    return table | ({"person": np.arange(ROWS)} if study.unit == "person" else {})


def query_for(kind, study):
    generator, study = np.random.default_rng(0), study.replace(sites=dict.fromkeys("ab", ROWS))
    if kind == "release":
        return ReleaseQuestion(study=study).at("a")
    predictor = calibrated(study, {s: table_for(study, generator) for s in "ab"}, generator)
    return RecheckQuestion.of(predictor, 1.0, kind == "table").at("a")


def exact(query, table):
    noise = Silent(0)
    rows = checked_rows(query.study, **table, bears_invalid=True)
    made = query.mechanism(query.sample(rows), noise)
    return made.count_table, noise.asked


@pytest.mark.parametrize("kind", ["release", "table", "flagged"])
@pytest.mark.parametrize("study", [ALERT, GROUPED], ids=["plain", "groups"])
def test_a_replaced_row_moves_two_counts_and_each_has_half_of_epsilon(kind, study):
    """A risk of NaN is what a server's weights may give."""
    query, table, found = query_for(kind, study), table_for(study, np.random.default_rng(1)), []
    for risk, label, group in product([0, 0.02, 1, np.nan], [0, 1], "fmx" if study.groups else "f"):
        table["outputs"][0], table["labels"][0] = risk, label
        table.get("group", [""])[0] = group
        counts, [(rate, size)] = exact(query, table)
        assert size == counts.size
        found.append(counts)
    assert max(np.abs(a - b).sum() for a, b in product(found, found)) == 2
    assert 0.99 < 2 * rate <= 1


@pytest.mark.parametrize("kind", ["release", "table", "flagged"])
def test_a_person_counts_once_and_a_table_with_no_cases_has_the_same_shape(kind):
    study = ALERT.replace(unit="person")
    query, table = query_for(kind, study), table_for(study, np.random.default_rng(1))
    usual = exact(query, table)[0]
    more = {key: np.append(own, own[:1].repeat(50)) for key, own in table.items()}
    counts = exact(query, more | {"labels": 0 * more["labels"]})[0]
    assert (counts.shape, counts.sum()) == (usual.shape, ROWS)


def test_a_row_that_a_servers_weights_broke_is_not_flagged_in_a_release():
    query, table = query_for("release", ALERT), table_for(ALERT, np.random.default_rng(1))
    table["outputs"][:100], table["labels"][:100] = 0.0, 0
    lowest = exact(query, table)[0]
    table["outputs"][:100] = np.nan
    assert (exact(query, table)[0] == lowest).all()


def test_with_no_labels_a_recheck_is_the_tables_columns():
    table = table_for(GROUPED, np.random.default_rng(1))
    whole, flagged = (exact(query_for(kind, GROUPED), table)[0] for kind in ("table", "flagged"))
    assert (flagged == whole[:2] + whole[2:]).all()


def test_keepers_add_up_each_form_apart(tmp_path):
    """The noise is real. Each tolerance is over six deviations."""
    generator, keepers = np.random.default_rng(0), [fc.Keeper.create(tmp_path / k) for k in "xy"]
    keys = {name: keeper.public_key for name, keeper in zip("xy", keepers, strict=True)}
    study = ALERT.replace(sites=dict.fromkeys("abc", 4000), keepers=keys)
    releases = [fc.release(study, *risks(generator, 4000).values(), site=s) for s in "abc"]
    predictor = fc.aggregate(study, releases + [keeper.tally(releases) for keeper in keepers])
    given = []
    tables = {site: risks(generator, 3000) for site in "abc"}
    for labelled in (False, True):
        rechecks = []
        for site, own in tables.items():
            keys = {"site": site, "epsilon": 1, "ledger": fc.Ledger(budget=3), "cohort": "Q1"}
            labels = own["labels"] if labelled else None
            rechecks.append(fc.recheck(predictor, own["outputs"], labels, **keys))
        assert all(own.count_table is None and not own.others for own in rechecks)
        given += rechecks + [keeper.tally(rechecks) for keeper in keepers]
    flagged = np.mean([own["outputs"] >= predictor.cutoffs()[1] for own in tables.values()])
    found = [verdict.flagged.value for verdict in fc.monitor(predictor, given).verdicts]
    assert found == pytest.approx([flagged] * 2, abs=0.02)
    assert predictor.performance()[None].flagged.value == pytest.approx(flagged, abs=0.05)
