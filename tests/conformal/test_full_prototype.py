from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcredal import InputError
from fedcredal.conformal.full import full_conformal, prototype_conformal, prototype_sets

typed = np.vectorize(lambda value: Fraction(repr(float(value))), otypes=[object])


def to_mean(others, outcome):
    return np.sum((typed(others).sum(axis=0) / len(others) - typed(outcome)) ** 2)


@st.composite
def tied_problems(draw):
    dimension = draw(st.integers(1, 3))
    rows = st.lists(st.tuples(*[st.integers(-3, 3)] * dimension), min_size=1, max_size=7)
    shift, power = draw(st.sampled_from([0, 7, 10**9])), draw(st.sampled_from([0, -1, -170, 20]))
    decimals = np.vectorize(lambda k: float(f"{k + shift}e{power}"))
    return decimals(draw(rows)), decimals(draw(rows))


@settings(max_examples=300)
@given(tied_problems())
@pytest.mark.slow
def test_the_fast_path_equals_the_literal_algorithm_ties_included(problem):
    fast, literal = prototype_conformal(*problem), full_conformal(*problem, to_mean)
    assert fast.p_values.tolist() == literal.p_values.tolist()


def test_a_near_tie_is_not_a_tie():
    grid = [np.nextafter(0.3, 0), 0.3, np.nextafter(0.3, 1)]
    assert prototype_conformal([0.1, 0.2], grid).p_values.tolist() == [2 / 3, 2 / 3, 1 / 3]


def test_the_fast_path_equals_the_literal_algorithm_in_a_networks_embedding():
    generator = np.random.default_rng(0)
    weights = generator.normal(size=(6, 12))
    data, grid = generator.normal(size=(2, 40, 2, 3))

    def embedding(images):
        return np.tanh(images.reshape(len(images), -1) @ weights)

    def score(others, image):
        return np.linalg.norm(embedding(others).mean(axis=0) - embedding(image[None]))

    fast, literal = prototype_conformal(data, grid, embedding), full_conformal(data, grid, score)
    assert fast.p_values.tolist() == literal.p_values.tolist()
    assert fast.contour().tolist() == literal.contour().tolist()


def test_large_inputs_need_no_table_of_rows_by_candidates():
    data, grid = np.random.default_rng(0).normal(size=(2, 200_000, 2))
    # The share's standard deviation is 0.001, so this fails by chance once in a million.
    assert prototype_conformal(data, grid).region(0.1).mean() == pytest.approx(0.9, abs=0.005)


def test_each_class_is_missed_for_at_most_alpha_of_its_examples():
    generator = np.random.default_rng(0)
    of_class, other = generator.normal(size=(10, 3)), generator.normal(size=(4, 3))
    labels = ["b"] * 9 + ["a"] * 4
    covered = [
        prototype_sets(
            np.vstack([np.delete(of_class, i, 0), other]), labels, of_class[[i]], alpha=0.2
        )[0, 1]
        for i in range(10)
    ]
    assert sum(covered) >= 8


def test_far_classes_are_left_out_unless_they_have_too_few_examples():
    examples = [*range(9), *range(100, 109), 500]
    sets = prototype_sets(examples, [0] * 9 + [1] * 9 + [2], [4, 104, 30], alpha=0.1)
    assert sets.tolist() == [[True, False, True], [False, True, True], [True, False, True]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prototype_conformal([1, 2], [1], lambda rows: rows[:1]), "shape"),
        (lambda: prototype_conformal([1, 2], [1], lambda rows: rows * np.nan), "NaN"),
        (lambda: prototype_conformal([1e200, 2], [1]), "size"),
        (lambda: prototype_sets([1, 2], [0], [1]), "label"),
        (lambda: prototype_sets([1, 2], [0, np.nan], [1]), "label"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
