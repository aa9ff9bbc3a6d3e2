"""The AUC and the risks of a `precision` study, beside the exact ones.

Each table of rows is a population. A study draws from it as many rows as hold about 500 cases.
"""

import numpy as np
from printing import table
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from uncertainty import noisy_digits

import fedcredal as fc
from fedcredal.experiments import flights
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion

CASES, STUDIES = 500, 400


def made_up(prevalence, gap):
    generator = np.random.default_rng(0)
    labels = (generator.random(300_000) < prevalence).astype(int)
    risks = expit(logit(prevalence) + gap * (generator.normal(gap * labels) - gap / 2))
    return np.column_stack([1 - risks, risks]), labels


def triage(prevalence, npv, ppv):
    shares = {0: 1 - prevalence, 1: prevalence}
    return {"per_class": {0: round(1 - npv, 9), 1: round(1 - ppv, 9)}, "class_shares": shares}


def measured(proba, labels, keys):
    """With more than two classes, a case is a row of the rarer kind: right or wrong."""
    classes, generator = proba.shape[1], np.random.default_rng(0)
    study = fc.Study(score="precision", classes=list(range(classes)), epsilon=1, **keys)
    axis = proba[:, 1] if classes == 2 else proba.max(axis=1)
    outcome = labels == (1 if classes == 2 else proba.argmax(axis=1))
    rows, true_auc = (
        round(CASES / min(outcome.mean(), 1 - outcome.mean())),
        roc_auc_score(outcome, axis),
    )
    found, held = [], []
    for _ in range(STUDIES):
        drawn = generator.integers(len(labels), size=rows)
        sample = checked_rows(study, proba[drawn], labels[drawn]).sample(study)
        release = ReleaseQuestion(study=study).at("a").draw(sample, SeededNoise(generator))
        predictor = fc.aggregate(study, [release])
        auc, bands = predictor.validation().auc, predictor.validation().bands
        error = abs(auc.value - roc_auc_score(outcome[drawn], axis[drawn]))
        found.append([error, auc.high - auc.low, auc.low <= true_auc <= auc.high])
        if not held:
            places = np.searchsorted([band.high for band in bands], axis)
            _, examples, places = np.unique(places, return_index=True, return_inverse=True)
            rates = np.bincount(places, outcome) / np.bincount(places)
        low, high = predictor.risk(proba[examples]).T
        held.append((low <= rates) & (rates <= high))
    error, width, holds = np.mean(found, axis=0)
    shares = (f"{share:.1%}" for share in (holds, np.mean(held), np.mean(held, axis=0).min()))
    return f"{rows:,}", f"{true_auc:.3f}", f"{error:.4f}", f"{width:.3f}", *shares


def report(mnist=None):
    digits = map(np.concatenate, zip(*noisy_digits(mnist).values(), strict=True))
    bands, names = map(np.concatenate, zip(*flights.sites("bands").values(), strict=True))
    labels = np.array([flights.BANDS.index(name) for name in names])
    late = bands[:, 3:].sum(axis=1).clip(0, 1)
    data = {
        "Made up, 6% are cases": (*made_up(0.06, 1.8), triage(0.06, 0.99, 0.4)),
        "Made up, 30% are cases": (*made_up(0.3, 1), triage(0.3, 0.9, 0.6)),
        "Late flights": (np.c_[1 - late, late], 1 * (labels >= 3), triage(0.24, 0.9, 0.5)),
        "Flights' bands": (bands, labels, {"alpha": 0.4}),
        "Noisy MNIST" if mnist else "Noisy small digits": (*digits, {"alpha": 0.05}),
    }
    header = ["Data", "Rows", "AUC", "Mean error", "Interval's width", "It holds"]
    header += ["`risk` holds", "In the worst band"]
    table("One site, ε = 1", header, ([name, *measured(*case)] for name, case in data.items()))
