"""Full conformal prediction: the fast path against the literal algorithm, and consonance."""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
from common import save, table
from matplotlib.figure import Figure

import fedcredal as fc
from fedcredal.conformal.full import full_conformal, product_grid, prototype_conformal

ALPHA = 0.1


def to_mean(others: np.ndarray, outcome: np.ndarray) -> float:
    """The squared distance to the mean, scaled so that whole numbers give exact results."""
    return np.sum((others.sum(axis=0) - len(others) * outcome) ** 2)


def timed(repeats: int, function, *inputs):
    start = process_time()
    results = [function(*inputs) for _ in range(repeats)]
    return results[0], (process_time() - start) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="an even number")
    parser.add_argument("--figures", type=Path, help="a folder for the pictures")
    args = parser.parse_args()
    generator, rows = np.random.default_rng(0), args.rows
    half = generator.integers(-20, 21, rows // 2)
    problems = {
        "numbers": (generator.normal(size=rows), np.linspace(-4, 4, rows)),
        "whole numbers, full of ties": (np.append(half, -half), np.arange(rows) - rows // 2),
        "16 dimensions": generator.normal(size=(2, rows, 16)),
    }
    lines = []
    for name, problem in problems.items():
        literal, slow = timed(1, full_conformal, *problem, to_mean)
        found, fast = timed(50, prototype_conformal, *problem)
        ihdr = fc.CredalSet(found.contour()).ihdr(ALPHA)
        checks = (found.p_values == literal.p_values).all(), (ihdr == literal.region(ALPHA)).all()
        lines.append(
            [name, f"{slow:.1f} s", f"{1000 * fast:.2f} ms", f"{slow / fast:,.0f}×", *checks]
        )
    table(["Outcomes", "Literal", "Fast", "Ratio", "Equal", "IHDR = region"], lines)
    large = generator.normal(size=(2, 1000 * rows, 2))
    seconds = timed(1, prototype_conformal, *large)[1]
    print(f"{1000 * rows:,} rows and as many candidates in 2 dimensions: {seconds:.1f} s")

    figure = Figure((9, 3), layout="constrained")
    line, plane = figure.subplots(1, 2, width_ratios=[1.6, 1])
    grid = np.arange(-3, 8)
    found = prototype_conformal(generator.gamma(4, 0.4, 19), grid)
    line.plot(grid, found.contour("divide"), "s-", label="divided")
    line.plot(grid, found.contour("lift"), "o-", label="lifted")
    line.plot(grid, found.p_values, "k.", label="p-values")
    line.set(xlabel="candidate", title="Two ways to consonance on a coarse grid")
    line.legend()
    data, axis = generator.normal(size=(39, 2)), np.linspace(-3.5, 3.5, 200)
    values = prototype_conformal(data, product_grid(axis, axis)).p_values.reshape(200, 200).T
    figure.colorbar(plane.pcolormesh(axis, axis, values, cmap="Blues"), label="p-value")
    plane.contour(axis, axis, values > ALPHA, [0.5], colors="C1")
    plane.plot(*data.T, "k.", ms=3)
    plane.set(aspect=1, title="A 90% region")
    save(figure, args.figures, "full-conformal.png")


if __name__ == "__main__":
    main()
