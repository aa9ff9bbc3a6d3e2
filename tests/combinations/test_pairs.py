"""Every task with every pair of features works end to end, or docs/study.md says why it cannot.

A new task is a row of `TASKS`, and a new feature a row of `FEATURES`. Only public names are used,
so the rows are seeded and the privacy noise is real. It moves a threshold by a few rows, and each
check leaves room for many more. A useless region has a chance of 1e-9, the study's `risk`.
"""

import re
from html import unescape
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest

import fedcredal as fc
from tests.combinations.tasks import CLASSES, GROUPS, SITES, TASKS
from tests.site.stored import KEEPERS, STUDY, restored

pytestmark = pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")

ROWS = 3000
COMMON = {"epsilon": 4, "risk": 1e-9, "sites": list(SITES)}
# The names are those in the table of refusals. After a colon comes a variant of the same feature.
FEATURES = {
    "per_class": {"per_class": {"sepsis": 0.1}, "class_shares": {"sepsis": 0.33}},
    "per_class: all": {"per_class": True},
    "groups": {"groups": GROUPS, "group_shares": dict.fromkeys(GROUPS, 0.5)},
    "confidence": {"confidence": 0.95},
    "pools": {"pools": {"small": ["north", "isle"]}},
    'guarantee = "coverage"': {"guarantee": "coverage"},
    'guarantee = "pooled"': {"guarantee": "pooled"},
    "private = false": {"private": False},
    "levels": {"levels": [0.1, 0.3]},
    "levels: below alpha": {"levels": [0.05, 0.1]},
    'unit = "person"': {"unit": "person"},
    'contour = "evalue"': {"contour": "evalue", "cap": 30, "mean_loss": 1},
    "side": {"side": "upper"},
    "label_range": {"label_range": [-1000, 1000]},
    "shape": {
        "shape": {"prediction": [1, 10], "centre": [1, 10], "below": [1, 2], "above": [2, 1]}
    },
    "threshold_range": {"threshold_range": [0.5, 6]},
    "cutoff_range": {"cutoff_range": [0.01, 0.5]},
    "site_epsilon": {"site_epsilon": {"isle": 3}},
    "keepers": {"keepers": STUDY.keepers},
}
# What shows that a feature was not dropped, where coverage alone would not.
EFFECTS = {
    "pools": lambda p: set(p.members) == {"small", "south"},
    'guarantee = "coverage"': lambda p: not any(release.delta for release in p.releases),
    'guarantee = "pooled"': lambda p: len(p.members) == 1,
    "private = false": lambda p: all(release.epsilon is None for release in p.releases),
    "levels": lambda p: 0.3 in {bound.level for bound in p.bounds},
    "levels: below alpha": lambda p: 0.05 in {bound.level for bound in p.bounds},
    'unit = "person"': lambda p: all(release.rows < ROWS for release in p.releases),
    "side": lambda p: interval_at(p, 900)[0] <= 0,
    "label_range": lambda p: interval_at(p, 1000)[1] == (p.study.horizon or 1000),
    "site_epsilon": lambda p: all((r.epsilon or 0) <= 3 for r in p.releases if r.site == "isle"),
    "keepers": lambda p: all(
        bool(release.sealed) == (member.pooled and p.study.private)
        for member in p.members.values()
        for release in member.releases
    ),
}
STEPS = ("plan", "audit", "recheck", "simulate")


def documented_refusals():
    """The pairs of names that the docs refuse. "`levels` below `alpha`" is a variant."""
    page = (Path(__file__).parents[2] / "docs" / "study.md").read_text("utf-8")
    table = page.partition("## What does not combine")[2].partition("\n## ")[0]
    table = table.replace("` below `", ": below ").replace("`", "").lower()
    pairs = set()
    for these, those in re.findall(r"^\| (.+) \| (.+) \| .+ \|$", table, re.MULTILINE)[1:]:
        pairs.update(product(these.split(", "), those.split(", ")))
    return pairs


REFUSALS = documented_refusals()


def refusals_among(*names):
    present = {*names, *(name.partition(":")[0] for name in names)}
    return [pair for pair in REFUSALS if present.issuperset(pair)]


def study_of(task, *features):
    keys = COMMON | TASKS[task].keys
    for feature in features:
        keys |= FEATURES[feature]
    return fc.Study(**keys)


# Two features that set one key are alternatives, and no pair.
PAIRS = [(a, b) for a, b in combinations(FEATURES, 2) if not FEATURES[a].keys() & FEATURES[b]]
CHOICES = [(), *((feature,) for feature in FEATURES), *PAIRS]
CASES = [(task, *features) for task in TASKS for features in CHOICES]
PROMISES = ("per_class", "groups", "confidence")
ALL_PROMISES = [
    ("class scores", *PROMISES, feature)
    for feature in FEATURES
    if not any(FEATURES[feature].keys() & FEATURES[promise] for promise in PROMISES)
]


# Keepers act only in a pool, so each other feature is also tried with both.
KEPT_POOLS = [
    (task, "pools", "keepers", feature)
    for task in TASKS
    for feature in FEATURES
    if feature not in ("pools", "keepers")
]


def named_in(error, name):
    """Whether an error names a feature by its value, or by a key that is more than a guess."""
    keys = FEATURES.get(name) or FEATURES[name.partition(":")[0]]
    words = [*keys, *(value for value in keys.values() if isinstance(value, str))]
    return any(re.search(rf"\b{word}\b", error) for word in words if "shares" not in word)


@pytest.mark.parametrize("task", TASKS)
def test_what_the_docs_refuse_is_refused_by_name_and_nothing_else_is(task):
    for features in CHOICES:
        if not (refusals := refusals_among(task, *features)):
            study_of(task, *features)
            continue
        with pytest.raises(fc.InputError) as refusal:
            study_of(task, *features)
        error = str(refusal.value)
        causes = [[name for name in pair if name != task] for pair in refusals]
        if len(refusals) > 1:  # A third setting may be the one that the error sets this against.
            causes = [[name] for names in causes for name in names]
        assert any(all(named_in(error, name) for name in names) for names in causes), error


def test_every_refusal_in_the_docs_is_one_that_is_tried():
    assert REFUSALS
    assert {name for pair in REFUSALS for name in pair} <= {*TASKS, *FEATURES, *STEPS}


# These tasks only turn a row into a score. Each meets the features that bear on promises, alone
# and all at once, and a sample of the others and of the pairs.
SAMPLED = ("precision", "logits", "tags", "masks", "targets", "horizon", "ratio", "your own loss")
ALL_AT_ONCE = ("pools", "keepers", "groups", "confidence", 'unit = "person"')


def is_tried(place, task, *features):
    if task not in SAMPLED:
        return True
    if len(features) > 1:
        return place % 71 == 0
    return set(features) <= set(ALL_AT_ONCE) - {"keepers"} or place % 4 == 0


def is_quick(task, *features):
    return task not in SAMPLED and not features


def working_cases():
    cases = [case for case in (*CASES, *ALL_PROMISES, *KEPT_POOLS) if not refusals_among(*case)]
    cases = [case for k, case in enumerate(cases) if is_tried(k, *case)]
    cases += [(task, *ALL_AT_ONCE) for task in SAMPLED]
    return [
        pytest.param(case, id=" + ".join(case), marks=[] if is_quick(*case) else [pytest.mark.slow])
        for case in cases
    ]


@pytest.mark.slow
@pytest.mark.parametrize("case", working_cases())
def test_what_the_docs_do_not_refuse_works_end_to_end(case, tmp_path):
    task, study = TASKS[case[0]], study_of(*case)
    predictor = calibrated(task, study, tmp_path)
    check_coverage(task, predictor)
    assert [name for name in case if name in EFFECTS and not EFFECTS[name](predictor)] == []
    checks = {
        "plan": lambda: check_plan(study),
        "audit": lambda: check_audit(task, predictor),
        "recheck": lambda: check_monitoring(task, predictor, tmp_path),
        "simulate": lambda: check_simulation(task, study),
    }
    for step in STEPS:
        if refusals := refusals_among(*case, step):
            with pytest.raises(fc.InputError, match=rf"{refusals[0][0]}.*{step}"):
                checks[step]()
        else:
            checks[step]()


def reopened(document, folder):
    document.save(folder / "saved.json")
    return fc.load(folder / "saved.json")


def tallied(documents, folder):
    """The documents, and each keeper's tally if any is sealed."""
    if not any(document.sealed for document in documents):
        return documents
    tallies = (restored(name, folder).tally(documents) for name in KEEPERS)
    return [*documents, *(reopened(tally, folder) for tally in tallies)]


def calibrated(task, study, folder):
    """The study, the releases and the predictor each go through their files."""
    study.save(folder / "study.toml")
    assert fc.Study.load(folder / "study.toml") == study
    releases = []
    for site in SITES:
        rows = task.table(site, ROWS)
        keys = {"site": site, "scorer": task.scorer, **rows.extras(study)}
        releases.append(reopened(fc.release(study, rows.outputs, rows.labels, **keys), folder))
    made = fc.aggregate(study, tallied(releases, folder), scorer=task.scorer)
    predictor = reopened(made, folder)
    predictor = predictor.using(task.scorer) if task.scorer else predictor
    assert predictor == made
    return predictor


def interval_at(predictor, prediction):
    group = GROUPS[0] if predictor.study.groups else None
    outputs = np.full((1, len(predictor.study.targets or [0])), prediction)
    return predictor.predict_interval(outputs, group=group).reshape(-1, 2)[0]


def coverage(task, predictor, rows):
    return task.covered(
        predictor, rows.outputs, rows.labels, rows.extras(predictor.study).get("group")
    )


def promised_rows(study, rows):
    """A mask for each class in each group that has a promise of its own."""
    everyone = [np.ones(len(rows.group), dtype=bool)]
    listed = CLASSES if study.per_class is True else study.per_class or ()
    classes = [rows.labels == name for name in listed] or everyone
    groups = [rows.group == name for name in study.groups or ()] or everyone
    return [in_class & in_group for in_class, in_group in product(classes, groups)]


def check_coverage(task, predictor):
    """Each promise holds on new rows, and not because the region is everything."""
    study, shares = predictor.study, []
    for site in SITES if study.guarantee == "pooled" else ["south"]:
        rows = task.table(site, ROWS, seed=1)
        covered = coverage(task, predictor, rows)
        shares.append([np.nanmean(covered[mask]) for mask in promised_rows(study, rows)])
    assert np.mean(shares, axis=0).min() > 0.86
    drifted = task.table("south", ROWS, seed=2, drift=50)
    covered = coverage(task, predictor, drifted)
    assert max(np.nanmean(covered[mask]) for mask in promised_rows(study, drifted)) < 0.7


def check_plan(study):
    assert fc.plan(study.replace(sites=dict.fromkeys(SITES, ROWS))).feasible


def check_audit(task, predictor):
    study = predictor.study
    for drift, failed in ((0.5, False), (50, True)):
        rows = task.table("south", 600, seed=3, drift=drift)
        by = {"site": np.resize(list(SITES), 600)}
        audit = fc.audit(predictor, rows.outputs, rows.labels, by=by, **rows.extras(study))
        assert audit.failed == failed
        expected = np.nanmean(coverage(task, predictor, rows))
        if study.horizon:  # A row that may or may not be covered counts as a half.
            group = rows.extras(study).get("group")
            lower, upper = predictor.predict_interval(rows.outputs, group=group).T
            latest = np.where(rows.outputs["censored"], study.horizon, rows.labels)
            expected = (expected + np.mean((lower <= latest) & (rows.labels <= upper))) / 2
        rounding = 1 / 256 if task is TASKS["masks"] else 1e-6
        assert audit.overall.row_coverage == pytest.approx(expected, abs=rounding)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_the_report_states_the_promise_and_how_outputs_are_read(name, tmp_path):
    predictor = calibrated(TASKS[name], study_of(name, *ALL_AT_ONCE), tmp_path)
    page = unescape(fc.report(predictor))
    assert predictor.summary().splitlines()[0] in page
    assert ("logits" in page) == bool(predictor.study.outputs)


def check_monitoring(task, predictor, folder):
    """Only the south has drifted, so only the member that it belongs to is short."""
    study, ledger, rechecks = predictor.study, fc.Ledger(folder / "ledger.sqlite"), []
    for site in SITES:
        rows = task.table(site, 900, seed=4, drift=50 if site == "south" else 0.5)
        keys = {"site": site, "epsilon": 2, "ledger": ledger, "cohort": "Q2", **rows.extras(study)}
        rechecks.append(reopened(fc.recheck(predictor, rows.outputs, rows.labels, **keys), folder))
    monitoring = fc.monitor(predictor, tallied(rechecks, folder))
    assert monitoring.short == (
        tuple(predictor.members) if study.guarantee == "pooled" else ("south",)
    )
    assert len(monitoring.verdicts) == len(predictor.members) * len(promised_rows(study, rows))


def check_simulation(task, study):
    parts = [task.table(site, ROWS, seed=5).columns(study) for site in SITES]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    table["site"] = np.repeat(list(SITES), ROWS)
    options = {"guarantee": study.guarantee, "baselines": False, "repeats": 2, "jobs": 1}
    results = fc.simulate(study, table, rows=2700, scorer=task.scorer, **options)
    own = results.filter(method=study.guarantee if study.private else "exact-hull")
    assert set(own["site"]) == set(SITES)
    assert own["coverage"].null_count() == 0
    assert own["coverage"].mean() > 0.87
