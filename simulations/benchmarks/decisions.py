"""How many rows a precision study decides, beside MAPIE's Learn then Test with no privacy."""

import numpy as np
from keepers import KeepersNoise
from mapie.risk_control import BinaryClassificationController
from printing import table
from scipy.special import expit, logit, ndtri
from sklearn.neural_network import MLPClassifier

import fedcredal as fc
from fedcredal.experiments import flights
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.server.members import highest
from fedcredal.study.schemes.scheme import Size

REPEATS = 200
DIGITS = {"classes": list("0123456789")}
OUTCOME = {"classes": ["no", "yes"]}


def both(risks):
    return np.stack([1 - risks, risks], axis=1)


def rare(auc, prevalence, temperature=1.0, rows=200_000):
    """A model with normal log odds. It is calibrated at a temperature of 1."""
    generator, gap = np.random.default_rng(0), np.sqrt(2) * ndtri(auc)
    ill = generator.random(rows) < prevalence
    odds = gap * (generator.normal(size=rows) + gap * (ill - 0.5)) + logit(prevalence)
    return both(expit(odds / temperature)), ill.astype(int)


def noisy_digits(path, overfitted):
    """A small network's outputs for 20,000 unseen digits, at each of three levels of noise."""
    stored, generator = np.load(path), np.random.default_rng(0)
    images, labels = stored["x_train"].reshape(-1, 784) / np.float32(255), stored["y_train"]

    def noisy(rows, noise):
        return rows + noise * generator.standard_normal(rows.shape, dtype=np.float32)

    rows, epochs, rate, noise = (4000, 40, 0.003, 0.5) if overfitted else (20_000, 3, 0.001, 0.7)
    network = MLPClassifier((64,), max_iter=epochs, learning_rate_init=rate, random_state=0)
    network.fit(noisy(images[:rows], noise), labels[:rows])
    return [
        (network.predict_proba(noisy(images[40_000:], noise)).astype(float), labels[40_000:])
        for noise in (0.3, 0.5, 0.7)
    ]


def answers(outputs, labels, target):
    """How sure each row's answer is, and whether it is right. With no target, the top class."""
    if target is None:
        return outputs.max(axis=1), outputs.argmax(axis=1) == labels
    return outputs[:, target], labels == target


def grid(sure, right, alpha):
    """40 cut-offs that decide 0.3 to 1.2 times as many rows as the population's best one does."""
    order = np.argsort(-sure)
    best = np.flatnonzero(np.cumsum(1 - alpha - right[order]) <= 0)[-1]
    places = np.minimum(np.linspace(1.2, 0.3, 40) * best, len(sure) - 1).astype(int)
    return sure[order][places]


def mapies(sure, right, cutoffs, alpha, confidence, test):
    controller = BinaryClassificationController(
        both, "precision", 1 - alpha, confidence, list_predict_params=cutoffs, fwer_method=test
    )
    return controller.calibrate(sure, right.astype(int)).valid_predict_params


def study_of(labels, keys):
    """A study at epsilon = 1, whose `class_shares` are the true ones."""
    if "per_class" in keys:
        keys = keys | {"class_shares": {"no": 1 - labels.mean(), "yes": labels.mean()}}
    return fc.Study(score="precision", epsilon=1, **keys)


def ours(study, samples, draws, generator):
    """The shared rule's threshold for each promise, from each member's (outputs, labels)."""
    scheme, task, members = study.scheme, study.task, []
    noise = (KeepersNoise if draws == 2 else SeededNoise)(generator)
    for outputs, labels in samples:
        size = Size.of_draws(len(labels), [study.epsilon] * draws)
        rows = task.with_strata(outputs, labels, None, task.axis(outputs))
        body = scheme.method(Size(len(labels), study.epsilon), size).draw(rows, noise)
        members.append(scheme.combine([(body, size)]))
    return [highest(each).thresholds[0] for each in zip(*members, strict=True)]


def compared(name, sites, rows, keys, draws=1):
    """A row of figures for each promise. MAPIE's cut-off is the loosest that passes everywhere."""
    everyone = [np.concatenate(part) for part in zip(*sites, strict=True)]
    study, generator = study_of(everyone[1], keys), np.random.default_rng(0)
    samples = []
    for _ in range(REPEATS):
        drawn = [generator.integers(len(labels), size=rows) for _, labels in sites]
        samples.append([(p[k], labels[k]) for (p, labels), k in zip(sites, drawn, strict=True)])
    found = np.array([ours(study, sample, draws, generator) for sample in samples])
    targets = [study.classes.index(label) for label in keys.get("per_class", ())] or [None]
    confidence = 1 - (1 - study.confidence) / len(targets)
    for target, promise, thresholds in zip(targets, study.scheme.promises, found.T, strict=True):
        alpha = promise.alpha
        cutoffs = max((grid(*answers(*site, target), alpha) for site in sites), key=min)
        columns = [thresholds]
        for test in ("bonferroni_holm", "fixed_sequence"):
            passed = (
                [
                    set(mapies(*answers(*site, target), cutoffs, alpha, confidence, test))
                    for site in sample
                ]
                for sample in samples
            )
            columns.append([min(set.intersection(*each), default=np.inf) for each in passed])
        sure = np.sort(answers(*everyone, target)[0])
        shares = 1 - np.searchsorted(sure, columns) / len(sure)
        means = shares.mean(axis=1)
        said = "answers" if target is None else f"“{study.classes[target]}”"
        yield [
            f"{name}: {said} {100 - 100 * alpha:g}% right",
            *(f"{mean:.1%}" for mean in means),
            " / ".join(f"{means[0] / mean:.2f}" for mean in means[1:]),
            " / ".join(f"{chance:.1%}" for chance in (shares == 0).mean(axis=1)),
        ]


def triage(**rates):
    return OUTCOME | {"per_class": rates}


def settings(mnist):
    """The bands were tuned on the first settings, and not on the second."""
    bands = np.concatenate([p for p, _ in flights.sites("bands").values()])
    band = flights.table("bands")["label"].replace_strict(flights.BANDS, range(5)).to_numpy()
    late = both(bands[:, 3:].sum(axis=1).clip(0, 1)), (band >= 3).astype(int)
    flown = {"classes": flights.BANDS}
    tuned = [
        ("Rare outcome, keepers", [rare(0.9, 0.06)], 10_000, triage(no=0.01, yes=0.6), 2),
        ("Flights' bands", [(bands, band)], 2700, flown | {"alpha": 0.45}),
        ("Flights over 15 minutes late", [late], 2700, triage(no=0.12, yes=0.55)),
    ]
    fresh = [
        (
            "AUC 0.95, 2% of 30,000, keepers",
            [rare(0.95, 0.02)],
            30_000,
            triage(no=0.003, yes=0.7),
            2,
        ),
        ("AUC 0.85, 30% of 3,000", [rare(0.85, 0.3)], 3000, triage(no=0.08, yes=0.3)),
        ("The same, log odds doubled", [rare(0.85, 0.3, 0.5)], 3000, triage(no=0.08, yes=0.3)),
        ("Rare outcome, log odds doubled", [rare(0.9, 0.06, 0.5)], 10_000, triage(no=0.01), 2),
        ("AUC 0.9, 50% of 3,000", [rare(0.9, 0.5)], 3000, OUTCOME | {"alpha": 0.1}),
    ]
    for name, overfitted in (("MNIST", False), ("Over-confident MNIST", True)) if mnist else ():
        sites = noisy_digits(mnist, overfitted)
        tuned += [
            (f"{name}, noise {noise}", [site], 2000, DIGITS | {"alpha": alpha})
            for site, noise, alpha in zip(
                sites[1:], (0.5, 0.7), (0.05, 0.1 if overfitted else 0.05), strict=True
            )
        ]
        fresh.append((f"{name}, 3 sites of 5,000", sites, 5000, DIGITS | {"alpha": 0.08}))
    return tuned, fresh


def report(mnist=None):
    header = ["Setting", "Decided", "MAPIE's default", "Its fixed sequence", "Ratios"]
    for title, each in zip(("tuned on", "not tuned on"), settings(mnist), strict=True):
        rows = (row for setting in each for row in compared(*setting))
        table(f"Decisions, in settings {title}", [*header, "Nothing decided"], rows)
