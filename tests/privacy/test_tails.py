import numpy as np
import pytest

from fedcredal.privacy.confidence import LaplaceSum


def exact_tail(scales):
    """The chance of reaching 0, 1, 2, ..., for a sum of discrete Laplace variables."""
    angles, transform = 2 * np.pi * np.fft.rfftfreq(2**15), 1.0
    for scale, count in scales.items():
        r = np.exp(-1 / scale)
        transform = transform * ((1 - r) ** 2 / (1 - 2 * r * np.cos(angles) + r**2)) ** count
    return np.cumsum(np.fft.irfft(transform)[: 2**14][::-1])[::-1]


@pytest.mark.parametrize(
    ("scales", "most"),
    [
        ({1: 1}, 1.2),
        ({4: 1}, 1.1),
        ({2: 2}, 1.1),
        ({2: 24}, 1.3),
        ({20: 1, 2: 50}, 1.1),
        ({2: 2000}, 1.5),
        ({0.2: 1}, 7),
    ],
)
def test_the_tail_is_at_least_the_exact_one_and_close_to_it(scales, most):
    exact = exact_tail(scales)
    counts = np.flatnonzero((exact > 1e-9) & (exact < 0.05))
    ratios = LaplaceSum(scales).above(counts - 0.5) / exact[counts]
    assert 1 <= ratios.min() <= ratios.max() <= most


@pytest.mark.parametrize("draws", [1, 2, 10, 24, 40, 60, 100, 20_000])
def test_the_tail_falls_from_one_to_zero_however_far_out(draws):
    """A NaN out there would hide the very worst failures."""
    far = np.geomspace(0.01, 1e7, 3000)
    tails = LaplaceSum({2.0: draws}).above(np.concatenate([-far[::-1], far]))
    assert (np.diff(tails) <= 0).all()
    assert tails[[0, -1]] == pytest.approx([1, 0], abs=1e-15)
