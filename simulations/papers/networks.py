"""What the MNIST experiments share: their arguments, and small networks trained once."""

import argparse
import warnings
from pathlib import Path

import joblib
import numpy as np
from platformdirs import user_cache_path
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier


def arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("mnist", type=Path, help="an .npz of x_train, y_train, x_test, y_test")
    parser.add_argument("--cache", type=Path, default=user_cache_path("fedcredal") / "papers")
    parser.add_argument("--figures", type=Path, help="a folder for the pictures")
    parser.add_argument("--epochs", type=int, default=32)
    return parser.parse_args()


def digits(path: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """All images as rows of bytes, their labels, and how many of the first are for training."""
    with np.load(path) as data:
        images = np.concatenate([data["x_train"], data["x_test"]])
        labels = np.concatenate([data["y_train"], data["y_test"]])
        return images.reshape(len(images), -1), labels.astype(int), len(data["y_train"])


def scaled(rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.float32) / 255


def cached(cache: Path, compute, *inputs):
    """`compute()`, stored under a hash of the inputs that determine it."""
    path = cache / f"{joblib.hash(inputs)}.joblib"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        joblib.dump(compute(), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return joblib.load(path)


def trained(
    rows: np.ndarray, labels: np.ndarray, layers: tuple[int, ...], epochs: int
) -> MLPClassifier:
    """Adam on batches of 64, for exactly `epochs` passes."""
    network = MLPClassifier(
        layers,
        alpha=0,
        batch_size=64,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=2024,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return network.fit(scaled(rows), labels)
