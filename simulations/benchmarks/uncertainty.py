"""How well each measure of uncertainty spots the rows whose top class is wrong."""

import numpy as np
from printing import table
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fedcredal as fc
from fedcredal.experiments import flights

NOISES = (0.2, 0.4, 0.6, 0.8)
MEASURES = ("total", "epistemic", "aleatoric", "imprecision", "credibility")


def noisy_digits(mnist):
    """Four sites with more and more noise in their pixels, and a linear model for them all."""
    generator = np.random.default_rng(0)
    if mnist:
        with np.load(mnist) as data:
            images, labels = data["x_train"][:22_000] / 255, data["y_train"][:22_000].astype(int)
    else:
        images, labels = load_digits(return_X_y=True)
        picked = generator.integers(len(labels), size=22_000)
        images, labels = images[picked] / 16, labels[picked]
    images, site = images.reshape(len(labels), -1), np.arange(len(labels)) % len(NOISES)
    images = images + np.take(NOISES, site)[:, None] * generator.normal(size=images.shape)
    model = LogisticRegression(C=0.01).fit(images[:6000], labels[:6000])
    proba, labels, site = model.predict_proba(images[6000:]), labels[6000:], site[6000:]
    return {f"noise {n}": (proba[site == k], labels[site == k]) for k, n in enumerate(NOISES)}


def powers(sites, classes, score):
    """Each site calibrates on every other row, and the rest are judged together."""
    study = fc.Study(score=score, classes=classes, epsilon=1)
    releases = [fc.release(study, p[::2], y[::2], site=name) for name, (p, y) in sites.items()]
    proba, labels = (
        np.concatenate([a[1::2] for a in both]) for both in zip(*sites.values(), strict=True)
    )
    wrong = np.take(classes, proba.argmax(axis=1)) != labels
    measures = vars(fc.aggregate(study, releases).uncertainty(proba))
    doubts = [-measures[m] if m == "credibility" else measures[m] for m in MEASURES]
    return [roc_auc_score(wrong, doubt) for doubt in (-proba.max(axis=1), *doubts)]


def report(mnist=None):
    data = {
        "Noisy MNIST" if mnist else "Noisy small digits": (noisy_digits(mnist), list(range(10))),
        "Flights' bands": (flights.sites("bands"), list(flights.BANDS)),
    }
    rows = (
        [
            name,
            score,
            *(f"{auc:.2f}" for auc in np.mean([powers(*case, score) for _ in range(5)], 0)),
        ]
        for name, case in data.items()
        for score in ("lac", "aps")
    )
    table("AUC for spotting errors", ["Data", "Score", "Largest probability", *MEASURES], rows)
