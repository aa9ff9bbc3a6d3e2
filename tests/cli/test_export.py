"""The exported query gives what `predict` does, in SQLite."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc

ODD = ["it's", 'a "b"|c', "x'); DROP TABLE t; --"]
GROUPS = {"groups": ["1", "o'k"], "group_shares": {"1": 0.4, "o'k": 0.4}}
SHAPE = {"prediction": [2, 5, 9], "centre": [2.5, 5, 8], "below": [1, 2, 3], "above": [2, 1, 4]}
TRIAGE = {"score": "precision", "classes": ["no", "yes"]}
RULES = {
    "absolute": {"score": "absolute"},
    "bounded, by group": {"score": "absolute", "label_range": (0, 40), **GROUPS},
    "shaped": {"score": "absolute", "shape": SHAPE},
    "upper": {"score": "absolute", "side": "upper"},
    "unbounded": {"score": "absolute", "alpha": 0.0001, "label_range": (0, np.inf)},
    "normalized": {"score": "normalized", "side": "lower"},
    "cqr": {"score": "cqr", "alpha": 0.5},
    "ratio": {"score": "ratio", "side": "upper"},
    "horizon": {"score": "ratio", "horizon": 9},
    "targets": {"score": "absolute", "targets": {"a": 1, "b": 7.7}},
    "lac": {"score": "lac", "classes": ODD, "alpha": 0.4},
    "each class": {"score": "lac", "classes": ODD, "alpha": 0.5, "per_class": True, **GROUPS},
    "alert": {"score": "nll", "classes": ODD, "per_class": {ODD[1]: 0.2}},
    "binary alert": {"score": "lac", "classes": ["no", "yes"], "per_class": {"yes": 0.2}, **GROUPS},
    "abstention": {"score": "precision", "classes": ODD, "alpha": 0.3},
    "binary abstention": TRIAGE | {"alpha": 0.2},
    "triage": TRIAGE | {"per_class": {"no": 0.1, "yes": 0.2}, **GROUPS},
    "rule in": TRIAGE | {"per_class": {"yes": 0.2}},
}


def drawn(study, generator, rows=3000):
    """Outputs and labels. Probabilities are rounded, so that many are tied."""
    if study.classes:
        outputs = generator.multinomial(50, generator.dirichlet([0.6] * len(study.classes), rows))
        labels = (outputs.cumsum(axis=1) <= generator.integers(50, size=(rows, 1))).sum(axis=1)
        return outputs / 50, np.array(study.classes)[labels]
    outputs = np.sort(generator.uniform(1, 10, (rows, len(study.scoring.columns))))
    labels = outputs * generator.uniform(0.5, 2, outputs.shape)
    return outputs, labels if study.targets else labels[:, 0]


def at_the_cutoffs(predictor):
    """Rows in which each class has each cut-off, or a number next to it."""
    score, count = predictor.study.scoring, len(predictor.study.classes)
    cutoffs = [score.cutoff(t) for t in predictor.rule().thresholds if t < np.inf]
    near = [np.nextafter(p, to) for c in cutoffs for p in (c, 1 - c) for to in (0, p, 1)]
    rows = [[p, *[(1 - p) / (count - 1)] * (count - 1)] for p in near if 0 <= p <= 1]
    return np.array([np.roll(row, k) for row in rows for k in range(count)])


def queried(query, table):
    names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in table.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f'CREATE TABLE "my ""rows" ({names})')
        marks = ", ".join("?" * table.width)
        database.executemany(f'INSERT INTO "my ""rows" VALUES ({marks})', table.rows())
        cursor = database.execute(query)
        return [column[0] for column in cursor.description], cursor.fetchall()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
@pytest.mark.parametrize("name", RULES)
def test_the_query_agrees_with_predict_on_every_row(desk, name):
    study, generator = fc.Study(private=False, **RULES[name]), np.random.default_rng(0)
    more = {"group": generator.choice(study.groups, 3000)} if study.groups else {}
    more |= {"censored": np.zeros(3000, dtype=bool)} if study.horizon else {}
    predictor = fc.aggregate(study, [fc.release(study, *drawn(study, generator), site="a", **more)])
    predictor.save("predictor.json")
    outputs = drawn(study, generator, 300)[0]
    if study.classes:
        outputs = np.vstack([outputs, at_the_cutoffs(predictor)])
    headers = [f"prediction_{k}" if study.targets else k for k in study.scoring.columns]
    tables = [(pl.DataFrame(outputs, headers, orient="row"), "")]
    if len(study.classes or ()) == 2:
        tables += [(tables[0][0].select(only), f"--only {only}") for only in study.classes]
        tables[-1] = tables[-1][0], "--column yes=yes"
    for table, option in tables:
        if study.groups:
            table = table.join(pl.DataFrame({"group": ["1.0", "o'k", "other"]}), how="cross")
        table.write_parquet("new.parquet")
        desk.run("predict predictor.json new.parquet -o predicted.parquet --force")
        desk.run(f"""export predictor.json --table 'my "rows' -o rule.sql {option}""")
        expected = pl.read_parquet("predicted.parquet")
        header, rows = queried(Path("rule.sql").read_text("utf-8"), table)
        assert header == expected.columns
        assert rows == [
            tuple(None if cell in (np.inf, -np.inf) else cell for cell in row)
            for row in expected.rows()
        ]


@pytest.mark.parametrize(
    ("keys", "named"),
    [({"score": "aps"}, "aps"), ({"score": "lac", "outputs": "logits"}, "logits")],
)
def test_a_rule_that_no_query_serves_is_refused_by_name(desk, keys, named):
    study = fc.Study(classes=["a", "b"], private=False, **keys)
    outputs = np.random.default_rng(0).dirichlet([1, 1], 99)
    given = np.log(outputs) if study.outputs else outputs
    release = fc.release(study, given, np.array(["a", "b"])[outputs.argmax(axis=1)], site="a")
    fc.aggregate(study, [release]).save("predictor.json")
    assert named in desk.refused("export predictor.json --table t -o rule.sql")


def test_a_row_with_no_output_gets_no_region(desk):
    study = fc.Study(score="absolute", private=False, label_range=(0, 99))
    fc.aggregate(study, [fc.release(study, [0] * 19, range(19), site="a")]).save("predictor.json")
    desk.run("""export predictor.json --table 'my "rows' --column prediction=p -o rule.sql""")
    table = pl.DataFrame({"p": [None, "", "NA", "50"]})
    assert queried(Path("rule.sql").read_text("utf-8"), table)[1] == [
        *((cell, None, None) for cell in (None, "", "NA")),
        ("50", 33, 67),
    ]


def test_a_column_of_truth_values_gives_each_row_its_group(desk):
    study = fc.Study(score="absolute", private=False, groups=["true", "false"])
    labels, groups = [1] * 19 + [9] * 19, [True] * 19 + [False] * 19
    release = fc.release(study, [0] * 38, labels, group=groups, site="a")
    fc.aggregate(study, [release]).save("predictor.json")
    desk.run("""export predictor.json --table 'my "rows' -o rule.sql""")
    table = pl.DataFrame({"prediction": [0.0, 0.0], "group": [True, False]})
    rows = queried(Path("rule.sql").read_text("utf-8"), table)[1]
    assert [row[2:] for row in rows] == [(-1, 1), (-9, 9)]
