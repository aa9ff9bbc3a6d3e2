"""Conformal prediction on AES-encrypted MNIST (Balinsky, Krzemiński and Balinsky, 2025)."""

import numpy as np
from common import federate, save, table
from matplotlib.figure import Figure
from networks import arguments, cached, digits, scaled, trained
from sklearn.manifold import TSNE

import fedcredal as fc
from fedcredal.inputs.encryption import BLOCK, encrypt, encrypt_with_fresh_keys

ALPHA, CAP, SITES, SPLITS, PICTURED = 0.4, 10.0, 5, 100, 10_000
EXACT = fc.Study(score="nll", classes=range(10), alpha=ALPHA, private=False)
# As printed in the paper: threshold, coverage, and the number of sets of each size from 0 to 10.
PAPER = {
    "p-values": (1.8497, 0.593, [5, 842, 3017, 956, 177, 3, 0, 0, 0, 0, 0]),
    "e-values": (4.29327, 0.9776, [0, 17, 236, 171, 139, 199, 401, 1705, 1694, 428, 10]),
}
PAPER_ACCURACY = {"clear": "98.11%", "fixed key": "36.88%", "a key per image": "9.56%"}
STUDIES = {"p-values": EXACT, "e-values": EXACT.replace(contour="evalue")}


def versions(images: np.ndarray, cache) -> dict[str, np.ndarray]:
    """The images under each kind of encryption. The keys are seeded, so they are no secret."""
    key, iv, other_key, other_iv = (np.random.default_rng(k).bytes(BLOCK) for k in range(4))
    return {
        "clear": images,
        "fixed key": encrypt(images, key=key, iv=iv),
        "another key": encrypt(images, key=other_key, iv=iv),
        "another IV": encrypt(images, key=key, iv=other_iv),
        "a key per image": cached(cache, lambda: encrypt_with_fresh_keys(images), images, "fresh"),
    }


def prefix_accuracy(ciphertexts: np.ndarray, labels: np.ndarray, train: int) -> float:
    """Guess the digit from the length of the commonest prefix, read off the ciphertext alone."""
    blocks = ciphertexts.reshape(len(ciphertexts), -1, BLOCK)
    lengths = np.zeros(len(blocks), dtype=int)
    rows = np.arange(len(blocks))
    for k in range(blocks.shape[1]):
        seen, times = np.unique(blocks[rows[rows < train], k], axis=0, return_counts=True)
        if times.max() < 2:
            break
        rows = rows[(blocks[rows, k] == seen[times.argmax()]).all(axis=1)]
        lengths[rows] += 1
    counts = np.zeros((blocks.shape[1] + 1, 10))
    np.add.at(counts, (lengths[:train], labels[:train]), 1)
    return (counts.argmax(axis=1)[lengths[train:]] == labels[train:]).mean()


def split_conformal(study, proba, labels, calibrate):
    """The threshold, the coverage, and the count of sets of each size."""
    release = fc.release(study, proba[calibrate], labels[calibrate], site="all")
    predictor = fc.aggregate(study, [release])
    sets = predictor.predict_set(proba[~calibrate])
    covered = sets[np.arange(len(sets)), labels[~calibrate]].mean()
    return predictor.threshold(), covered, np.bincount(sets.sum(axis=1), minlength=11)


def mean_size(counts) -> str:
    return f"{np.average(np.arange(11), weights=counts):.2f}"


def federated(proba, labels, generator) -> None:
    """Five sites, each with half of all the images of two digits, and an eighth of the rest."""
    away = generator.integers(1, SITES, len(labels)) * (generator.random(len(labels)) < 0.5)
    site = (labels // 2 + away) % SITES
    private = EXACT.replace(private=True, epsilon=1)
    studies = {
        "p-values, pooled, not private": EXACT.replace(guarantee="pooled"),
        "p-values, hull, not private": EXACT,
        "p-values, `coverage`": private.replace(guarantee="coverage"),
        "p-values, `superset`": private,
        "e-values, hull, not private": STUDIES["e-values"],
        f"e-values, `superset`, cap {CAP:g}": private.replace(
            contour="evalue", cap=CAP, mean_loss=CAP * private.alpha / 2
        ),
    }
    found: dict[str, list] = {name: [] for name in studies}
    for _ in range(SPLITS):
        calibrate = generator.permutation(len(labels)) < len(labels) // 2
        rows = [calibrate & (site == j) for j in range(SITES)]
        sites = {str(j): (proba[own], labels[own]) for j, own in enumerate(rows)}
        for name, study in studies.items():
            predictor = federate(study, sites, generator)
            sets = predictor.predict_set(proba)
            hit = sets[np.arange(len(labels)), labels]
            by_site = [hit[~calibrate & (site == j)].mean() for j in range(SITES)]
            found[name].append([predictor.threshold(), sets[~calibrate].sum(1).mean(), *by_site])
    means = {name: np.mean(values, axis=0) for name, values in found.items()}
    table(
        ["Five sites", "Threshold", "Worst site's coverage", "Mean size"],
        [[name, f"{m[0]:.3f}", f"{m[2:].min():.1%}", f"{m[1]:.2f}"] for name, m in means.items()],
    )


def pictures(data, labels, losses, thresholds, args) -> None:
    figure = Figure((10, 2.6), layout="constrained")
    clear, cipher, histogram, ranked = figure.subplots(1, 4, width_ratios=[1, 1, 1.6, 1.6])
    for axes, name in ((clear, "clear"), (cipher, "fixed key")):
        axes.imshow(data[name][0].reshape(28, 28), cmap="gray")
        axes.set(title=name, xticks=[], yticks=[])
    histogram.hist(losses, bins=60)
    histogram.set(xlabel="calibration loss", ylabel="images")
    ranked.plot(np.sort(losses))
    for (name, threshold), colour in zip(thresholds.items(), ("C1", "C2"), strict=True):
        ranked.axhline(threshold, color=colour, label=name)
    ranked.set(xlabel="rank", ylabel="calibration loss")
    ranked.legend(loc="upper left")
    save(figure, args.figures, "encrypted-losses.png")

    figure = Figure((10, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3), PAPER_ACCURACY, strict=True):
        rows = scaled(data[name][:PICTURED])
        plane = cached(args.cache, lambda r=rows: TSNE(random_state=0).fit_transform(r), rows)
        dots = axes.scatter(
            *plane.T, c=labels[:PICTURED], s=2, lw=0, cmap="tab10", clim=(-0.5, 9.5)
        )
        axes.set(title=name, xticks=[], yticks=[])
    figure.colorbar(dots, ticks=range(10), label="digit")
    save(figure, args.figures, "encrypted-tsne.png")


def main() -> None:
    args = arguments(__doc__)
    images, labels, train = digits(args.mnist)
    data, truth = versions(images, args.cache), labels[train:]
    generator = np.random.default_rng(2024)
    calibrate = generator.permutation(len(truth)) < len(truth) // 2

    proba, results, lines = {}, {}, []
    for name, rows in data.items():
        inputs = (rows[:train], labels[:train], (128,), args.epochs)
        network = cached(args.cache, lambda i=inputs: trained(*i), *inputs)
        proba[name] = network.predict_proba(scaled(rows[train:]))
        results[name] = {
            kind: split_conformal(study, proba[name], truth, calibrate)
            for kind, study in STUDIES.items()
        }
        lines.append(
            [
                name,
                f"{network.score(scaled(rows[:train]), labels[:train]):.2%}",
                f"{(proba[name].argmax(axis=1) == truth).mean():.2%}",
                PAPER_ACCURACY.get(name, ""),
                f"{prefix_accuracy(rows, labels, train):.2%}",
                *(f"{hit:.1%}, {mean_size(sizes)}" for _, hit, sizes in results[name].values()),
            ]
        )
    header = ["Features", "Training", "Test", "Paper", "Prefix alone"]
    table([*header, *(f"{kind}: coverage, size" for kind in STUDIES)], lines)

    fixed = results["fixed key"]
    table(
        ["Fixed key", "Threshold", "Coverage", "Mean size", *range(11)],
        [
            [f"{kind}{source}", f"{threshold:.4f}", f"{hit:.2%}", mean_size(sizes), *sizes]
            for kind in STUDIES
            for source, (threshold, hit, sizes) in (("", fixed[kind]), (", paper", PAPER[kind]))
        ],
    )
    federated(proba["fixed key"], truth, generator)
    if args.figures:
        losses = -np.log(proba["fixed key"][calibrate, truth[calibrate]])
        pictures(data, labels, losses, {kind: fixed[kind][0] for kind in fixed}, args)


if __name__ == "__main__":
    main()
