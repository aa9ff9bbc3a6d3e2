"""What all these experiments share: seeded federations, tables and pictures."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion


def federate(study: fc.Study, sites: Mapping, generator: np.random.Generator, scorer=None):
    """The predictor for sites that map a name to (outputs, labels), with reproducible noise."""
    releases = [
        ReleaseQuestion(study=study)
        .at(name)
        .draw(checked_rows(study, *rows).sample(study, scorer), SeededNoise(generator))
        for name, rows in sites.items()
    ]
    return fc.aggregate(study, releases, scorer=scorer)


def table(header: Iterable, rows: Iterable[Iterable]) -> None:
    """Print a Markdown table."""
    header = list(header)
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def save(figure: Figure, folder: Path | None, name: str) -> None:
    """Write a PNG with a small palette, if a folder was given."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / name, dpi=90)
        with Image.open(folder / name) as image:
            small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
        small.save(folder / name, optimize=True)
