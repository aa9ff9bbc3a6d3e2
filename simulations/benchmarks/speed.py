"""Speed beside MAPIE and crepes, with input checks on and the model's own time left out."""

import subprocess
import sys
import timeit
from contextlib import suppress

import cvxpy as cp
import numpy as np
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from printing import table
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import fedcredal as fc
from fedcredal.conformal.interval_scores import Shape

GENERATOR = np.random.default_rng(0)


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """A model that takes no time: its input is its output."""

    def fit(self, x, y):
        self.classes_, self.n_features_in_ = np.arange(x.shape[1]), x.shape[1]
        return self

    def predict_proba(self, x):
        return x

    def predict(self, x):
        return np.zeros(len(x), dtype=int)


class GivenPredictions(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.n_features_in_ = 1
        return self

    def predict(self, x):
        return x[:, 0]


def seconds(work, repeats=7):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def shown(time):
    return f"{time:.3g} s" if time >= 1 else f"{time * 1e3:.3g} ms"


def versus(name, ours, theirs, repeats=7):
    own, other = seconds(ours), seconds(theirs, repeats)
    return [
        name,
        shown(own),
        shown(other),
        f"{other / own:,.{0 if other > 20 * own else 1 if other > own else 2}f}×",
    ]


def classified(rows, classes):
    logits = 3 * GENERATOR.normal(size=(rows, classes))
    return softmax(logits, axis=1), (logits + GENERATOR.gumbel(size=logits.shape)).argmax(axis=1)


def fitted(outputs, labels, **keys):
    study = fc.Study(epsilon=1, **keys)
    return fc.aggregate(study, [fc.release(study, outputs, labels, site="a")])


def sets(rows, classes, score):
    (proba, labels), new = classified(20_000, classes), classified(rows, classes)[0]
    model = GivenProbabilities().fit(proba, labels)
    mapie = SplitConformalClassifier(model, 0.9, score, prefit=True, random_state=0)
    mapie.conformalize(proba, labels)
    predictor = fitted(proba, labels, score=score, classes=range(classes))
    work = (lambda: predictor.predict_set(new), lambda: mapie.predict_set(new))
    one_pass = shown(seconds(lambda: new >= 0.5))
    return [*versus(f"`{score}`, {rows:,} × {classes:,}", *work), one_pass]


def intervals(shaped):
    x = GENERATOR.normal(size=(1_000_000, 1))
    held, labels = x[:10_000], x[:10_000, 0] + GENERATOR.normal(size=10_000)
    mapie = SplitConformalRegressor(GivenPredictions().fit(held, labels), 0.9, prefit=True)
    mapie.conformalize(held, labels)
    shape = Shape(*np.linspace([-2, -2, 1, 1], [2, 2, 2, 3], 8).T.tolist()) if shaped else None
    predictor = fitted(held, labels, score="absolute", shape=shape)
    name = f"`predict_interval`{', with a shape' * shaped}, 1 million rows; MAPIE"
    return versus(name, lambda: predictor.predict_interval(x), lambda: mapie.predict_interval(x))


def contours(private):
    (proba, labels), new = classified(10_000, 10), classified(100_000, 10)[0]
    crepes, scores = ConformalClassifier().fit(1 - proba[np.arange(10_000), labels]), 1 - new
    predictor = fitted(proba, labels, score="lac", classes=range(10), private=private)
    name = f"`contour`, 100,000 × 10, {'private' if private else 'exact'}; crepes' `predict_p`"
    return versus(
        name, lambda: predictor.contour(new), lambda: crepes.predict_p(scores, smoothing=False), 2
    )


def release():
    predictions, labels = GENERATOR.normal(size=(2, 10_000_000))
    study, scores = fc.Study(score="absolute", epsilon=1), np.abs(labels - predictions)
    return versus(
        "`release`, 10 million scores; sorting them",
        lambda: fc.release(study, predictions, labels, site="a"),
        lambda: np.sort(scores),
    )


def hull_case():
    values = GENERATOR.random((10, 12)) ** 4
    values[np.arange(10), GENERATOR.integers(3, size=10)] = 1
    members = [fc.CredalSet(contour) for contour in values]
    # A mixture that no one site holds, so that the hull must call its solver.
    p = np.mean([member.max_entropy() for member in members], axis=0)
    assert not any(member.contains(p) for member in members)
    return members, np.concatenate([member.vertices() for member in members]), p


def over_all_vertices(vertices, p=None):
    weights, slack = cp.Variable(len(vertices), nonneg=True), cp.Variable(nonneg=True)
    mixture, whole = vertices.T @ weights, cp.sum(weights) == 1
    if p is not None:
        cp.Problem(cp.Minimize(slack), [whole, mixture + slack >= p]).solve(cp.HIGHS)
        return
    # Clarabel often gives up on this form. Its time until then is what is counted.
    with suppress(cp.SolverError):
        cp.Problem(cp.Maximize(cp.sum(cp.entr(mixture))), [whole]).solve(cp.CLARABEL)


def hull_programs():
    cases = [hull_case() for _ in range(10)]
    size = "10 hulls of 10 sites and 12 labels; the program over all vertices"
    yield versus(
        f"Membership, {size}",
        lambda: [fc.Hull(members).contains(p) for members, _, p in cases],
        lambda: [over_all_vertices(vertices, p) for _, vertices, p in cases],
        repeats=3,
    )
    yield versus(
        f"Entropy, {size}",
        lambda: [fc.Hull(members).upper_entropy() for members, _, _ in cases],
        lambda: [over_all_vertices(vertices) for _, vertices, _ in cases],
        repeats=3,
    )


def measures():
    proba, labels = classified(10_000, 10)
    predictor = fitted(proba, labels, score="lac", classes=range(10))

    def solved():
        for contour in predictor.contour(proba[:100]):
            p = cp.Variable(10, nonneg=True)
            limits = [cp.cumsum(p) <= np.sort(contour), cp.sum(p) == 1]
            cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), limits).solve(cp.CLARABEL)

    own, other = seconds(lambda: predictor.uncertainty(proba)) / 1e4, seconds(solved, 2) / 100
    name = "`uncertainty`, a row of 10 labels; solving for its entropy"
    return [name, f"{own * 1e6:.2g} µs", shown(other), f"{other / own:,.0f}×"]


def start_up():
    def python(*words):
        return lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True)

    numpy = python("-c", "import numpy")
    yield versus("`import fedcredal`; `import numpy`", python("-c", "import fedcredal"), numpy)
    yield versus("`fedcredal --help`; `import numpy`", python("-m", "fedcredal", "--help"), numpy)


def other_work(rows):
    proba, labels = classified(rows, 10)
    names, people = np.array(list("abcdefghij")), GENERATOR.integers(rows // 2, size=rows)
    text = names[labels]

    def releasing(labels=labels, person=None, **keys):
        study = fc.Study(**{"score": "lac", "classes": range(10), "epsilon": 4} | keys)
        return lambda: fc.release(study, proba, labels, site="a", person=person)

    predictor = fitted(proba, labels, score="aps", classes=range(10))
    work = {
        "`release`, `lac`": releasing(),
        "`release`, `aps`": releasing(score="aps"),
        "`release`, labels as text": releasing(text, classes=names),
        "`release`, by person": releasing(person=people, unit="person"),
        "`release`, `per_class`": releasing(per_class=True),
        "`release`, `pooled`": releasing(guarantee="pooled"),
        "`contour`, `aps`": lambda: predictor.contour(proba),
        "`uncertainty`, `aps`": lambda: predictor.uncertainty(proba),
    }
    return {name: shown(seconds(call, 3)) for name, call in work.items()}


def report():
    shapes, header = ((100_000, 10), (10_000, 1_000)), ["fedcredal", "other", "speed-up"]
    table(
        "`predict_set` beside MAPIE",
        ["work", *header, "one pass"],
        (sets(*shape, score) for shape in shapes for score in ("lac", "aps", "raps")),
    )
    rows = [
        *map(intervals, (False, True)),
        contours(True),
        contours(False),
        release(),
        *hull_programs(),
        measures(),
    ]
    table("Other comparisons", ["work; compared with", *header], [*rows, *start_up()])
    small, large = other_work(5_000), other_work(1_000_000)
    table(
        "Other work, 10 classes",
        ["work", "5,000 rows", "1 million rows"],
        [[name, small[name], large[name]] for name in small],
    )
