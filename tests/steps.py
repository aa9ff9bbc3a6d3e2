"""Short ways into the site's step."""

from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.schemes.scheme import Size
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuery


def site_step(study, sample, site, noise):
    return ReleaseQuery(study, site).draw(sample, noise)


def prepare(study, outputs, labels=None, *, scorer=None, **columns):
    return checked_rows(study, outputs, labels, **columns).sample(study, scorer)


def seeded_release(study, outputs, labels, site, seed=0, **columns):
    return site_step(study, prepare(study, outputs, labels, **columns), site, SeededNoise(seed))


def method_for(study, rows):
    size = Size(rows, study.roster.epsilon)
    return study.scheme.method(size, size)
