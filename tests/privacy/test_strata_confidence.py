"""Confidence for strata of private size, from the exact laws of the noise and of the rows."""

from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr
from scipy.stats import binom

import fedcredal as fc
from fedcredal.privacy import pool_rule
from fedcredal.privacy.allotment import confident_target, stratum_target
from fedcredal.privacy.confidence import chance_below_line, slope_at, tilt_of
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.scan import Offsets
from fedcredal.privacy.strata_ladders import StrataLadders, StratumLadder
from fedcredal.study.schemes import strata
from fedcredal.study.schemes.scheme import Size
from tests.privacy.laws import class_law, offset_law, worst_delta
from tests.privacy.test_pool_rule import laplace
from tests.privacy.test_strata_ladders import ROWS, class_rung
from tests.steps import seeded_release

SIZES = np.unique(np.append(np.arange(300), np.geomspace(300, 200_000, 200).astype(int)))


def grouped(groups, **keys):
    keys = {"epsilon": 1, "guarantee": "coverage", "confidence": 0.95} | keys
    return fc.Study(score="absolute", groups=list("abcde")[:groups], **keys)


@pytest.mark.parametrize(("alpha", "slope"), [(0.1, 1 / 11), (0.01, 0.005), (0.7, 0.5)])
def test_the_bound_for_a_line_holds_at_every_size(alpha, slope):
    rows = np.arange(30_000)
    for drop in (0.0, 0.5, 3.0, 12.0):
        worst = binom.cdf(np.floor(slope * rows - drop - 1), rows, alpha).max()
        assert 0.1 < worst / chance_below_line(tilt_of(alpha, slope), np.array(drop)) <= 1


def worst_chance(rung, alpha):
    """Over the sizes, the chance that the knot with just over alpha above it is below the bar."""
    pairs, chances = zip(*offset_law(rung.offsets).items(), strict=True)
    bars = np.ceil(rung.rung.target) + np.array(pairs)[:, 0]
    share, rows = rung.share, SIZES[:, None]
    most = (bars - 1 + share.numerator * (rows + 1)) // share.denominator
    low = most.min(axis=1, keepdims=True)
    table = binom.cdf(low + np.arange((most - low).max() + 1), rows, alpha)
    return (np.take_along_axis(table, (most - low).astype(int), axis=1) @ chances).max()


def tuned(study, rows):
    return strata._tuned.__wrapped__(study.scheme, Size(rows, 1.0))[0]


def chance_that_some_is_short(ladders):
    """Strata are independent, given their sizes."""
    chances = {ladder: worst_chance(ladder.rungs[0], 0.1) for ladder in set(ladders.ladders)}
    return 1 - np.prod([1 - chances[ladder] for ladder in ladders.ladders])


@pytest.mark.parametrize("groups", [1, 2, 5])
@pytest.mark.parametrize(("guarantee", "rows"), [("coverage", 600), ("superset", 1000)])
def test_a_sites_strata_are_covered_at_once_whatever_their_sizes(groups, guarantee, rows):
    ladders = tuned(grouped(groups, guarantee=guarantee), rows * groups)
    assert 0.005 < chance_that_some_is_short(ladders) <= 0.05
    assert ladders.epsilon <= 1
    assert ladders.delta <= (1e-6 if guarantee == "superset" else 0)


def test_they_are_not_without_the_union_bound(monkeypatch):
    monkeypatch.setattr(strata, "confidence_of_each", lambda confidence, _: confidence)
    assert chance_that_some_is_short(tuned(grouped(5), 3000)) > 0.1


def test_they_are_not_without_the_offset_or_the_lower_slope():
    [rung] = tuned(grouped(1), 600).ladders[0].rungs
    ordinary = replace(rung.rung, target=stratum_target(rung.share, rung.offsets))
    assert worst_chance(replace(rung, rung=ordinary), 0.1) > 0.05
    assert worst_chance(replace(rung, share=Fraction(1, 10)), 0.1) > 0.2


def small_rung(share, offsets, confidence):
    return class_rung(share, offsets, 0.5, confident_target(share, offsets, 0.5, confidence), -40)


@pytest.mark.parametrize("offsets", [Offsets(0.4, 0.4), Offsets(0.5, 0.4, a=4)])
def test_the_whole_law_of_a_stratums_ladder_is_seldom_short(offsets):
    rung, chances = small_rung(Fraction(1, 3), offsets, 0.9), []
    for rows in range(40):
        passed = [
            class_law(rung, (0.0,), (-1.0,) * (rows - k) + (1.0,) * k)[0] for k in range(rows + 1)
        ]
        chances.append(binom.pmf(np.arange(rows + 1), rows, 0.5) @ passed)
    assert 0.01 < max(chances) <= 0.1


def test_strata_with_different_slopes_are_private_within_what_they_state():
    rungs = [small_rung(Fraction(1, k), Offsets(0.3, 0.3), 0.7) for k in (3, 4)]
    knots = (0.0, 1.0, 2.0)
    ladders = StrataLadders(tuple(StratumLadder(np.array(knots), (rung,)) for rung in rungs))

    def law(rows):
        by_class = [tuple(sorted(s for c, s in rows if c == k)) for k in range(2)]
        return np.multiply.outer(*map(class_law, rungs, [knots] * 2, by_class))

    assert worst_delta(law, ROWS, 3, ladders.epsilon) <= 1e-12
    assert worst_delta(law, ROWS, 3, 0.6 * ladders.epsilon) > 1e-6


@pytest.mark.parametrize("rows", [20, 95, 400, 1500])
def test_an_exact_release_uses_the_highest_rank_that_covers_every_stratum_at_once(rows):
    study = grouped(3, epsilon=None, private=False)
    labels = np.tile(np.arange(1.0, rows + 1), 3)
    table = np.column_stack([labels, np.repeat(np.arange(3), rows)])
    size = Size(3 * rows, None)
    for contour in study.scheme.method(size, size).draw(table, None).contours(size):
        above = (labels[:rows] >= contour.threshold(0.1)).sum()
        assert binom.cdf(above - 1, rows, 0.1) <= 0.05 / 3 < binom.cdf(above, rows, 0.1)


@cache
def pool_law(sites, rate):
    """The noisy counts above and below one knot. A site is (rows, P(above), P(below))."""
    law = np.ones((1, 1))
    for rows, above, below in sites:
        for _ in range(rows):
            before = np.pad(law, (0, 1))
            law = (1 - above - below) * before
            law += above * np.roll(before, 1, 0) + below * np.roll(before, 1, 1)
    reach = 25 if rate else 0
    for axis in (0, 1) if rate else ():
        law = np.apply_along_axis(np.convolve, axis, law, laplace(rate, reach))
    return np.moveaxis(np.indices(law.shape), 0, -1) - reach, law


# In each pool, 0.3 of the stratum lies above the knot.
POOLS = [
    ((3, 0.3, 0.7),),
    ((80, 0.3, 0.7),),
    ((150, 0.09, 0.21),),
    ((40, 0.6, 0.2), (60, 0.0, 0.8)),
    ((100, 0.15, 0.0), (50, 0.0, 0.7)),
]


def worst_pool(rate):
    rule = pool_rule.PoolRule(PoolNoise(2, ((rate, 1),) if rate else (), 0.3))
    laws = [pool_law(sites, rate) for sites in POOLS]
    return max(
        law[rule.confident_in_stratum(counts, guess, 0.9)[..., 0]].sum()
        for (counts, law), guess in product(laws, (5, 80, 1000))
    )


@pytest.mark.parametrize("rate", [None, 0.7, 2.0])
def test_a_pools_stratum_is_seldom_short_however_its_sites_differ(rate):
    assert 0.01 < worst_pool(rate) <= 0.1


@pytest.mark.parametrize("rate", [None, 0.7])
def test_it_is_not_without_the_drop(rate, monkeypatch):
    lines = pool_rule.stratum_lines
    monkeypatch.setattr(pool_rule, "stratum_lines", lambda *given: (lines(*given)[0], 0.0))
    assert worst_pool(rate) > 0.2


def test_a_pools_lines_meet_the_chernoff_bound_with_the_enumerated_noise():
    slopes, drops = pool_rule.stratum_lines(PoolNoise(4, ((0.5, 2),), 0.1), 500, 0.95)
    cell, values = np.convolve(*[laplace(0.5, 200)] * 2), np.arange(-400, 401)
    for above, (slope, drop) in enumerate(zip(slopes, drops, strict=True), start=1):
        tilt = tilt_of(0.1, slope)
        assert slope_at(0.1, tilt) == pytest.approx(slope)
        high, low = (cell @ np.exp(tilt * weight * values) for weight in (slope - 1, slope))
        bound = np.exp(-tilt * drop) * high**above * low ** (4 - above)
        assert bound == pytest.approx(0.05, rel=1e-4)


@pytest.mark.parametrize("keys", [{"epsilon": 2}, {"epsilon": None, "private": False}])
def test_a_pool_divides_the_chance_between_its_strata(keys, monkeypatch):
    asked, lines = set(), pool_rule.stratum_lines

    def recording(noise, expected, confidence):
        asked.add((expected, round(confidence, 9)))
        return lines(noise, expected, confidence)

    monkeypatch.setattr(pool_rule, "stratum_lines", recording)
    keys = keys | {"guarantee": "pooled", "threshold_range": (0.5, 1), "sites": {"x": 4000}}
    keys["group_shares"] = dict.fromkeys("abcd", 0.25)
    labels, groups = np.linspace(0, 1, 4000), np.tile(list("abcd"), 1000)
    widths = []
    for study in (grouped(4, **keys), grouped(4, confidence=None, **keys)):
        release = seeded_release(study, np.zeros(4000), labels, "x", group=groups)
        widths.append(fc.aggregate(study, [release]).rule().thresholds)
    assert asked == {(1000, 1 - 0.05 / 4)}
    assert (widths[0] >= widths[1]).all()
    assert widths[1].mean() < widths[0].mean() < 0.98


@pytest.mark.parametrize("guarantee", ["superset", "coverage", "pooled"])
@pytest.mark.parametrize("epsilon", [1.0, None])
def test_forecasts_include_the_price_of_confidence(guarantee, epsilon):
    keys = {"guarantee": guarantee, "epsilon": epsilon, "private": bool(epsilon)}
    plain, sure = (grouped(2, confidence=c, **keys).scheme for c in (None, 0.9999))
    size = Size(8000, epsilon)
    assert sure.forecast(size).coverage > plain.forecast(size).coverage + 0.003
    sizes = [Size(rows, epsilon) for rows in np.geomspace(20, 4000, 40).astype(int).tolist()]
    least = next(size for size in sizes if plain.forecast(size))
    assert sure.forecast(least) is None


@pytest.mark.slow
def test_levels_above_a_stratums_own_go_with_confidence():
    study = fc.Study(
        score="lac",
        classes=["no", "yes"],
        per_class={"no": 0.1, "yes": 0.2},
        levels=[0.4],
        epsilon=1,
        confidence=0.9,
    )
    levels = [[r.rung.level for r in ladder.rungs] for ladder in tuned(study, 8000).ladders]
    assert levels == [[0.1, 0.4], [0.2, 0.4]]


def test_a_site_refuses_when_confidence_would_make_its_regions_unbounded():
    keys = {"group_shares": {"a": 0.5, "b": 0.5}, "sites": {"x": 1000}}
    rows = np.zeros(1000), np.linspace(0, 1, 1000), "x"
    group = np.tile(["a", "b"], 500)
    assert seeded_release(grouped(2, confidence=None, **keys), *rows, group=group)
    with pytest.raises(fc.TooFewRowsError):
        seeded_release(grouped(2, confidence=0.999, **keys), *rows, group=group)


def alert(**keys):
    return fc.Study(
        score="lac",
        classes=["well", "ill"],
        per_class={"ill": 0.1},
        class_shares={"ill": 0.3},
        groups=["f", "m"],
        group_shares={"f": 0.5, "m": 0.5},
        sites=dict.fromkeys("abc", 7000),
        **keys,
    )


def sensitivities(study, release, generator):
    """In each group. The sites are alike, and the ill have normal logits with a mean of 0 or 1."""
    releases = []
    for site, rows in study.sites.items():
        ill, male = generator.random((2, rows)) < [[0.3], [0.5]]
        risks = expit(generator.normal(np.where(ill, male, -2)))
        labels, groups = np.where(ill, "ill", "well"), np.where(male, "m", "f")
        releases.append(release(study, risks, labels, site=site, group=groups))
    predictor = fc.aggregate(study, releases)
    cutoffs = predictor.cutoffs(site="a" if study.pools else None)
    return ndtr([0, 1] - logit([cutoffs[group]["ill"] for group in "fm"]))


@pytest.mark.parametrize("guarantee", ["superset", "coverage", "pooled"])
@pytest.mark.parametrize("keys", [{"epsilon": 1}, {"private": False}])
@pytest.mark.slow
def test_classes_groups_and_confidence_go_together_from_release_to_cut_offs(guarantee, keys):
    """The noise is real. A false alarm needs it to move a cut-off by 100 rows: below 1e-9."""
    study = alert(guarantee=guarantee, confidence=0.95, **keys)
    assert fc.plan(study).chance_short <= 0.05 + 1e-12
    assert (sensitivities(study, fc.release, np.random.default_rng(0)) > 0.8).all()


@pytest.mark.parametrize(
    "keys", [{"pools": {"p": ["b", "c"]}}, {"guarantee": "pooled", "threshold_range": (0.5, 0.85)}]
)
@pytest.mark.filterwarnings("ignore:the confidence of this rule")
@pytest.mark.slow
def test_some_group_of_an_alert_is_seldom_short_and_without_confidence_often(keys):
    """Seeded. At a true rate of 5%, more than 13 of 80 have a chance below 1e-4."""
    short = []
    for confidence in (0.95, None):
        study = alert(epsilon=4, confidence=confidence, **{"guarantee": "coverage"} | keys)
        generator = np.random.default_rng(0)
        release = partial(seeded_release, seed=generator)
        short.append(sum(sensitivities(study, release, generator).min() < 0.9 for _ in range(80)))
    assert short[0] <= 13 < short[1]


def test_a_stratum_that_is_expected_to_be_empty_is_refused_and_larger_ones_are_not():
    """Every release searches for the fewest rows that would do, starting from one."""
    study = grouped(2, alpha=0.2, epsilon=10, group_shares={"a": 0.5, "b": 0.5})
    group = np.tile(["a", "b"], 500)
    assert fc.release(study, np.zeros(1000), np.linspace(0, 1, 1000), site="x", group=group)
    with pytest.raises(fc.TooFewRowsError):
        fc.release(study, [0], [1], site="x", group=["a"])
