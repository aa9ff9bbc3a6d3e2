"""Prototypes in a network's embedding: outliers at seven sites, and sets from few examples."""

import numpy as np
from common import federate, save, table
from matplotlib.figure import Figure
from networks import arguments, cached, digits, scaled, trained

import fedcredal as fc
from fedcredal.conformal.full import prototype_conformal, prototype_sets

KNOWN, LAYERS, FALSE_ALARMS, DRAWS, EPISODES = 7, (128, 16), 0.05, 50, 200


def last_layer(network, images: np.ndarray) -> np.ndarray:
    hidden = scaled(images).astype(float)
    for weights, bias in zip(network.coefs_[:-1], network.intercepts_, strict=False):
        hidden = np.maximum(hidden @ weights + bias, 0)
    return hidden


def embed(network, training: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The last hidden layer's direction from its training mean, so the public ball has radius 1."""
    offsets = last_layer(network, images) - last_layer(network, training).mean(axis=0)
    return offsets / np.linalg.norm(offsets, axis=1, keepdims=True)


def outliers(points, labels, generator, figures) -> None:
    """Each site holds one known digit. The digits that the network never saw are the outliers."""
    features = [f"x{k}" for k in range(LAYERS[-1])]
    study = fc.Study(score="prototype", features=features, radius=1, alpha=FALSE_ALARMS, epsilon=1)
    studies = {"`coverage`": study.replace(guarantee="coverage"), "`superset`": study}
    found: dict[str, list] = {}
    for _ in range(DRAWS):
        calibrate = generator.random(len(labels)) < 0.7
        sites = {str(k): (points[calibrate & (labels == k)], None) for k in range(KNOWN)}
        new, truth = points[~calibrate], labels[~calibrate]
        own = {"full conformal": [prototype_conformal(x, new).p_values for x, _ in sites.values()]}
        for method, chosen in studies.items():
            predictor = federate(chosen, sites, generator)
            own[method] = [predictor.p_values(new, site=site) for site in sites]
        for method, p_values in own.items():
            alarms = np.array(p_values) <= FALSE_ALARMS
            rules = {"own ball": alarms, "hull": np.tile(alarms.all(axis=0), (KNOWN, 1))}
            for rule, raised in rules.items():
                false = [raised[k, truth == k].mean() for k in range(KNOWN)]
                found.setdefault(f"{method}, {rule}", []).append(
                    [*false, raised[:, truth >= KNOWN].mean()]
                )
    sizes = [len(rows) for rows, _ in sites.values()]
    print(f"False alarms at each site, of {min(sizes):,} to {max(sizes):,} rows\n")
    table(
        ["Rule", *range(KNOWN), "Outliers found"],
        [[name, *(f"{x:.1%}" for x in np.mean(rates, axis=0))] for name, rates in found.items()],
    )
    figure = Figure((6, 2.6), layout="constrained")
    axes, release = figure.subplots(), predictor.releases[3]
    lengths = np.linalg.norm(new - release.body.centre, axis=1)
    for name, rows in {"the site's digit, 3": truth == 3, "unseen digits": truth >= KNOWN}.items():
        axes.hist(lengths[rows], np.linspace(0, 1.8, 61), density=True, alpha=0.6, label=name)
    axes.axvline(predictor.threshold(site="3"), color="k", label="superset's radius")
    axes.set(xlabel="distance to the released centre", yticks=[])
    axes.legend()
    save(figure, figures, "prototypes-outliers.png")


def few_examples(spaces, labels, generator) -> None:
    lines = []
    for name, classes in {
        "0 to 6 (seen)": range(KNOWN),
        "7 to 9 (unseen)": range(KNOWN, 10),
    }.items():
        members = [np.flatnonzero(labels == k) for k in classes]
        for examples in (9, 19, 99):
            found: dict[str, list] = {space: [] for space in spaces}
            for _ in range(EPISODES):
                picked = np.array([generator.choice(m, examples + 30, False) for m in members])
                known, new = picked[:, :examples].ravel(), picked[:, examples:].ravel()
                for space, points in spaces.items():
                    sets = prototype_sets(points[known], labels[known], points[new], alpha=0.1)
                    hit = sets[np.arange(len(new)), labels[new] - classes[0]]
                    found[space].append([sets.sum(1).mean(), *hit.reshape(-1, 30).mean(axis=1)])
            means = [np.mean(values, axis=0) for values in found.values()]
            lines.append([name, examples, *(f"{m[1:].min():.1%}, {m[0]:.2f}" for m in means)])
    print("The worst class's coverage, and the mean size of a set\n")
    table(["Digits", "Examples a class", *spaces], lines)


def main() -> None:
    args = arguments(__doc__)
    images, labels, train = digits(args.mnist)
    fitted = (np.arange(len(labels)) < train // 2) & (labels < KNOWN)
    inputs = (images[fitted], labels[fitted], LAYERS, args.epochs)
    network = cached(args.cache, lambda: trained(*inputs), *inputs)
    images, labels = images[train // 2 :], labels[train // 2 :]
    seen = labels < KNOWN
    print(f"Accuracy on the seen digits: {network.score(scaled(images[seen]), labels[seen]):.2%}\n")
    points, generator = embed(network, inputs[0], images), np.random.default_rng(0)
    outliers(points, labels, generator, args.figures)
    few_examples({"Embedding": points, "Pixels": images}, labels, generator)


if __name__ == "__main__":
    main()
