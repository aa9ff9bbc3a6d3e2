"""How often a site's preview refuses a weak but real model, and the same model after a slip."""

import numpy as np
import real_tables
from printing import table

import fedcredal as fc
from fedcredal.site.frames import checked_rows
from fedcredal.site.preview import preview

SIZES = (10, 100, 300, 1000, 3000, 10_000)
DRAWS, SLIP_DRAWS = 3000, 100


def refusals(alpha, risks, labels, draws):
    """For each size, how many sites are refused, of so many that are resampled from these rows."""
    classes = real_tables.SOURCES["covid"].classes
    study = fc.Study(score="lac", classes=classes, per_class={classes[1]: alpha}, private=False)
    rows, generator = checked_rows(study, risks, labels), np.random.default_rng(0)

    def is_refused(size):
        try:
            preview(study, "site", rows.take(generator.integers(len(rows), size=size)))
        except fc.InputError:
            return True
        return False

    return [f"{sum(is_refused(size) for _ in range(draws))} of {draws:,}" for size in SIZES]


def report():
    covid = real_tables.table("covid")
    risks, labels = covid["positive"].to_numpy(), covid["label"].to_numpy()
    models = {
        "`covid`, α = 0.1": (0.1, risks, DRAWS),
        "`covid`, α = 0.05": (0.05, risks, DRAWS),
        "Its risks reversed, α = 0.1": (0.1, 1 - risks, SLIP_DRAWS),
        "Its hard classes, α = 0.1": (0.1, risks.round(), SLIP_DRAWS),
    }
    rows = (
        [name, *refusals(alpha, outputs, labels, draws)]
        for name, (alpha, outputs, draws) in models.items()
    )
    table("Sites refused by the preview", ["Rows", *(f"{size:,}" for size in SIZES)], rows)
