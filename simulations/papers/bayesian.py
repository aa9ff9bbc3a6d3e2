"""Bayesian conformal regions against the predictive's level sets, and the e-posterior."""

import argparse
from pathlib import Path

import numpy as np
from common import save, table
from matplotlib.figure import Figure
from scipy import stats

from fedcredal.conformal.bayes import NormalModel, conformal_from_draws
from fedcredal.conformal.eposterior import PriorBand
from fedcredal.conformal.regions import hausdorff, level_set

ALPHA, SIZES, MODEL = 0.2, (20, 100, 1000, 10_000), NormalModel()
GRID = np.linspace(-8, 8, 8001)
STEP = GRID[1] - GRID[0]
TRUTHS = {"normal (right)": stats.norm(), "uniform (wrong)": stats.uniform(-(3**0.5), 2 * 3**0.5)}


def compare(data: np.ndarray, masses: np.ndarray) -> list[float]:
    """Distances to the predictive's own set and to its truly 1 - alpha one; then two coverages."""
    density = np.exp(MODEL.posterior(data).log_predictive(GRID))
    region = MODEL.conformal(data, GRID).region(ALPHA)
    own, true = level_set(density, density * STEP, ALPHA), level_set(density, masses, ALPHA)
    distances = [hausdorff(GRID[region], GRID[other]) for other in (own, true)]
    return [*distances, masses[region].sum(), masses[own].sum()]


def from_draws(generator: np.random.Generator, repeats: int) -> None:
    """Posterior draws in place of the closed form, for 100 rows under the wrong model."""
    truth, grid, lines = TRUTHS["uniform (wrong)"], np.linspace(-2.5, 2.5, 501), []
    for draws in (100, 1000, 10_000):
        distances = []
        for _ in range(repeats):
            data = truth.rvs(100, generator)
            post = MODEL.posterior(data)
            spread = np.sqrt(post.scale / generator.gamma(post.shape, size=(draws, 1)))
            law = stats.norm(generator.normal(post.mean, spread / np.sqrt(post.weight)), spread)
            sampled = conformal_from_draws(law.logpdf(data), law.logpdf(grid)).region(ALPHA)
            exact = MODEL.conformal(data, grid).region(ALPHA)
            distances.append(hausdorff(grid[sampled], grid[exact]))
        lines.append([f"{draws:,}", f"{np.mean(distances):.4f}"])
    table(["Posterior draws", "Distance to the conjugate region"], lines)


def e_posterior() -> None:
    """Exact expectations for the chance of heads, after 20 tosses."""
    theta = (np.arange(200) + 0.5) / 200
    logs = stats.binom.logpmf(np.arange(21)[:, None], 20, theta)
    hump = stats.beta.pdf(theta, 2, 2)
    bands = {
        "0.8 to 1.2": (np.full(200, 0.8), np.full(200, 1.2)),
        "0.8 Beta(2, 2) to that plus 0.8": (0.8 * hump, 0.8 * hump + 0.8),
        "0.8 to 1.2 times Beta(2, 2)": (0.8 * hump, 1.2 * hump),
    }
    lines = []
    for name, (lower, upper) in bands.items():
        band = PriorBand(lower, upper, 1 / 200)
        worst = (np.exp(logs) / band.bound(logs)).sum(axis=0).max()
        lines.append([name, band.is_e_posterior, f"{worst:.3f}"])
    table(["Prior densities", "Condition", "Largest mean of 1 / bound"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--figures", type=Path, help="a folder for the pictures")
    args = parser.parse_args()
    generator, lines = np.random.default_rng(0), []
    figure = Figure((9, 3), layout="constrained")
    distance, coverage = figure.subplots(1, 2)
    for k, (name, truth) in enumerate(TRUTHS.items()):
        masses = truth.cdf(GRID + STEP / 2) - truth.cdf(GRID - STEP / 2)
        means = np.mean(
            [
                [compare(truth.rvs(rows, generator), masses) for rows in SIZES]
                for _ in range(args.repeats)
            ],
            axis=0,
        )
        lines += [
            [name, f"{rows:,}", f"{m[0]:.3f}", f"{m[1]:.3f}", f"{m[2]:.1%}", f"{m[3]:.1%}"]
            for rows, m in zip(SIZES, means, strict=True)
        ]
        distance.loglog(SIZES, means[:, 0], f"C{k}o-", label=name)
        coverage.semilogx(SIZES, means[:, 2], f"C{k}o-", label=f"conformal, {name}")
        coverage.semilogx(SIZES, means[:, 3], f"C{k}s--", label=f"level set, {name}")
    header = ["Data", "n", "Distance to own set", "To true set", "Conformal covers"]
    table([*header, "Own set covers"], lines)
    distance.set(xlabel="n", ylabel="Hausdorff distance")
    distance.legend()
    coverage.set(xlabel="n", ylabel="coverage", ylim=(0.66, 0.83))
    coverage.legend(fontsize=7, ncols=2, loc="lower center")
    save(figure, args.figures, "bayesian.png")
    from_draws(generator, max(args.repeats // 20, 1))
    e_posterior()


if __name__ == "__main__":
    main()
