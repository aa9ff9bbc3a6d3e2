"""How close the default release lies to the site's own contour, as the site grows."""

import numpy as np
from printing import table
from score_sets import score_sets

from fedcredal.conformal.contour import exact_contour


def row(sets, guarantee, rows):
    generator, gaps, taxes = np.random.default_rng(0), [], []
    for scores_of in sets:
        release = scores_of.releaser(rows, epsilon=1, guarantee=guarantee)
        for _ in range(100 if rows < 50_000 else 10):
            scores = scores_of.draw(rows, generator)
            released, exact = release(scores, generator), exact_contour(scores)
            gaps.append(np.mean(released(scores) - exact(scores)))
            taxes.append(
                np.diff(scores_of.coverage([exact.threshold(0.1), released.threshold(0.1)]))
            )
    figures = f"{100 * np.mean(gaps):.1f}", f"{100 * np.mean(taxes):.2f}"
    return [f"`{guarantee}`", f"{rows:,}", len(released.levels), released.levels[0], *figures]


def report():
    sets, sizes = score_sets(), (1000, 5000, 7000, 20_000, 200_000)
    table(
        "The default levels at epsilon = 1",
        ["Guarantee", "Rows", "Levels", "The lowest", "Mean gap, points", "Tax at α, points"],
        (row(sets, guarantee, rows) for guarantee in ("superset", "coverage") for rows in sizes),
    )
