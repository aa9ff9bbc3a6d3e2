"""One study run through Flower: in its simulation, or in a deployment on this machine."""

import pickle
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fedcredal.errors import InputError
from fedcredal.experiments.seeded import SeededNoise
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.releases import Release
from fedcredal.federation.sample import Sample, prepare
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.site import admitted, site_name, site_step
from fedcredal.federation.study import Study
from fedcredal.federation.values import digest
from fedcredal.flower.processes import exit_on_sigterm
from fedcredal.flower.simulation import simulate

Sites: TypeAlias = Mapping[str, Sequence[Any]]
"""Each site's (outputs, labels), or (outputs, labels, person)."""


def run_flower(
    study: Study,
    sites: Sites,
    seed: int | np.random.SeedSequence,
    *,
    scorer: Scorer | None = None,
) -> Predictor:
    """Run the ClientApp and ServerApp in Flower's simulation, with seeded noise.

    The k-th site draws from `SeededNoise(np.random.default_rng(seed).spawn(len(sites))[k])`.
    """
    samples = _samples(study, sites, scorer)
    generators = np.random.default_rng(seed).spawn(len(samples))
    with exit_on_sigterm(), tempfile.TemporaryDirectory() as folder:
        # Flower sends the app along with every message, so the rows stay out of it.
        for (site, sample), generator in zip(samples.items(), generators, strict=True):
            _file(folder, site).write_bytes(pickle.dumps((sample, SeededNoise(generator))))
        predictor = simulate(study, list(samples), partial(_seeded_step, folder))
    return predictor.using(scorer) if scorer else predictor


def _samples(study: Study, sites: Sites, scorer: Scorer | None) -> dict[str, Sample]:
    """Each site's sample. All that can be refused is refused here, before a process starts."""
    samples = {}
    for site, (outputs, labels, *person) in sites.items():
        if (name := site_name(site)) in samples:
            raise InputError(f"site {name!r} is given twice")
        people = person[0] if person else None
        samples[name] = prepare(study, outputs, labels, person=people, scorer=scorer)
        admitted(study, samples[name].size, name)
    if not samples:
        raise InputError("at least one site is needed")
    if absent := [site for site in study.sites or () if site not in samples]:
        raise InputError(f"the study expects site {absent[0]!r}, which has no rows")
    return samples


def _seeded_step(folder: str, study: Study, site: str) -> Release:
    sample, noise = pickle.loads(_file(folder, site).read_bytes())
    return site_step(study, sample, site, noise)


def _file(folder: str, site: str) -> Path:
    return Path(folder, digest(site))
