"""Short ways into the site's step."""

from fedcredal.experiments.consortium import SeededNoise
from fedcredal.flower.protocol import QUESTIONS
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.study.schemes.scheme import Size


def site_step(study, sample, site, noise):
    return ReleaseQuestion(study=study).at(site).draw(sample, noise)


def prepare(study, outputs, labels=None, *, scorer=None, **columns):
    return checked_rows(study, outputs, labels, **columns).sample(study, scorer)


def seeded_release(study, outputs, labels, site, seed=0, **columns):
    return site_step(study, prepare(study, outputs, labels, **columns), site, SeededNoise(seed))


def method_for(study, rows):
    size = Size(rows, study.roster.epsilon)
    return study.scheme.method(size, size)


def question_of(kind, study):
    """A release, a survey, or a recheck of a rule whose thresholds are 1."""
    keys = {"thresholds": [1.0] * len(study.strata), "epsilon": 1.0} if kind == "recheck" else {}
    return QUESTIONS[kind](study=study, **keys)
