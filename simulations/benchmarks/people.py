"""Sensitivity and recall by person, where the hard cases have many rows and where they have few."""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm

import fedcredal as fc

STUDIES = 20
ALERT = fc.Study(
    score="lac",
    classes=[0, 1],
    per_class={"1": 0.1},
    class_shares={"1": 0.2},
    unit="person",
    epsilon=1,
    guarantee="coverage",
)
RECALL = fc.Study(score="recall", outputs="logits", epsilon=1, guarantee="coverage")


def patients(generator, people, hard_have_many):
    """Half come once and half ten times. A fifth have one positive visit, hard in one half."""
    many = np.arange(people) % 2 == 1
    person = np.repeat(np.arange(people), np.where(many, 10, 1))
    labels = (np.diff(person, prepend=-1) > 0) & (generator.random(people) < 0.2)[person]
    signal = np.where(many == hard_have_many, 1.5, 3.0)[person]
    return expit(generator.normal(-3 + labels * signal)), labels.astype(int), person


def sensitivity(predictor):
    return norm.sf(logit(predictor.cutoffs()[1]) - np.array([-1.5, 0])).mean()


def volumes(generator, people, hard_have_many):
    """Half have a lesion in one of twelve slices, and half in ten. In one half it is faint."""
    many, truth = np.arange(people) % 2 == 1, np.zeros((people, 12, 3, 3), dtype=bool)
    truth[:, 0, 1, 1] = truth[many, :10, 1] = True
    signal = np.where(many == hard_have_many, 0.0, 2.0)[:, None, None, None]
    return generator.normal(np.where(truth, signal, -4)), truth


def recall(predictor):
    return norm.sf(logit(predictor.cutoffs()["mask"]) - np.array([0, 2])).mean()


def calibrated(study, *table, person=None):
    return fc.aggregate(study, [fc.release(study, *table, person=person, site="a")])


def one_study(generator, hard_have_many):
    *visits, person = patients(generator, 20_000, hard_have_many)
    scans, owner = volumes(generator, 2000, hard_have_many), np.arange(2000).repeat(12)
    slices = [part.reshape(-1, 3, 3) for part in scans]
    return (
        sensitivity(calibrated(ALERT, *visits, person=person)),
        recall(calibrated(RECALL.replace(unit="person"), *slices, person=owner)),
        recall(calibrated(RECALL, *(part.reshape(-1, 36, 3) for part in scans))),
    )


def report():
    generator = np.random.default_rng(0)
    print("| Hard cases have | Sensitivity | Recall, by slices | Recall, by volumes |")
    for name, many in (("Many rows", True), ("Few rows", False)):
        means = np.mean([one_study(generator, many) for _ in range(STUDIES)], axis=0)
        print(f"| {name} |", *(f"{mean:.1%} |" for mean in means))
