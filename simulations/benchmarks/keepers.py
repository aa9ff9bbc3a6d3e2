"""Pools with two keepers, against the exact rule on the same rows."""

import numpy as np
import real_tables
from printing import table
from scipy.special import expit, logit, ndtri

import fedcredal as fc
from fedcredal.conformal.contour import rank
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.study.schemes.scheme import Size

ALERT = {
    "score": "lac",
    "classes": ["negative", "positive"],
    "per_class": {"positive": 0.1},
    "class_shares": {"positive": 0.06},
}


class KeepersNoise(SeededNoise):
    def laplace(self, rate, size):
        return super().laplace(rate, size) + super().laplace(rate, size)


def thresholds(keys, scores, strata=None, rows=None, repeats=500):
    """The pool's and the exact thresholds, as (2, repeats, strata), and the forecast coverage.

    Each study draws its rows from those given. With keepers, it is all one which site holds which.
    """
    study = fc.Study(**{"epsilon": 1, "guarantee": "pooled"} | keys)
    scheme, rows = study.scheme, rows or len(scores)
    size = Size.of_draws(rows, [study.epsilon] * 2)
    method, generator = scheme.method(Size(rows, study.epsilon), size), np.random.default_rng(0)
    if not method:
        return None, None
    noise, found = KeepersNoise(1), []
    for _ in range(repeats):
        drawn = generator.integers(len(scores), size=rows)
        own = scores[drawn]
        parts = [own[strata[drawn] == k] for k in range(len(scheme.strata))] or [own]
        body = method.draw(np.stack([own, strata[drawn]], 1) if scheme.strata else own, noise)
        ours = [contour.threshold(0.1) for contour in scheme.combine([(body, size)])]
        found.append([ours, [np.sort(part)[-rank(0.1, len(part))] for part in parts]])
    return np.swapaxes(found, 0, 1), scheme.forecast(size).coverage


def alert(name, keys, risks, ill, groups=None, rows=None):
    """A row of figures for each group."""
    groups = np.zeros(len(risks), int) if groups is None else groups
    found, forecast = thresholds(ALERT | keys, 1 - risks, np.where(ill, groups, -1), rows)
    for k, group in enumerate(keys.get("groups", [None])):
        title = [f"{name}, {group}" if group else name, keys.get("epsilon", 1)]
        if found is None:
            yield [*title, "refused", *"–––––"]
            continue
        caught, flagged = (
            np.searchsorted(np.sort(1 - risks[among]), found[..., k], "right") / among.sum()
            for among in (ill & (groups == k), groups == k)
        )
        shares = caught[0].mean(), forecast, flagged[0].mean(), flagged[0].max()
        yield [*title, *(f"{s:.1%}" for s in (*shares, caught[1].mean(), flagged[1].mean()))]


def alerts():
    rows = real_tables.table("covid")
    risks, ill = rows["positive"].to_numpy(), (rows["label"] == "positive").to_numpy()
    for epsilon in (0.5, 1, 3):
        yield from alert("`covid`", {"epsilon": epsilon}, risks, ill)
    keys = {"groups": ["women", "men"], "group_shares": {"women": 0.5, "men": 0.5}}
    yield from alert("`covid`", keys, risks, ill, (rows["gender"] == "male").to_numpy() * 1)
    generator = np.random.default_rng(0)
    ill = np.arange(400_000) < 24_000
    for auc in (0.7, 0.9, 0.99):
        gap = 2**0.5 * ndtri(auc)
        risks = expit(logit(0.06) + gap * (generator.normal(size=len(ill)) + gap * (ill - 0.5)))
        yield from alert(f"AUC {auc}, 230 positives", {}, risks, ill, rows=3840)


def intervals(name, errors, rows=None):
    """A range is 1 to 5 times the mean error."""
    keys = {"score": "absolute", "threshold_range": (errors.mean(), 5 * errors.mean())}
    found, forecast = thresholds(keys, errors, rows=rows)
    coverage = np.searchsorted(np.sort(errors), found[0], "right").mean() / len(errors)
    widths = (f"{2 * own.mean():#.4g}" for own in found)
    return [name, f"{rows or len(errors):,}", f"{coverage:.2%}", f"{forecast:.2%}", *widths]


def all_intervals():
    for name in ("azpro", "chem97"):
        rows = real_tables.table(name)
        yield intervals(f"`{name}`", (rows["label"] - rows["prediction"]).abs().to_numpy())
    normal = ndtri(np.linspace(0.5, 1, 400_001)[:-1])
    for rows in (500, 2000, 20_000):
        yield intervals("Normal", normal, rows)


def report():
    header = ["Model", "ε", "Sensitivity", "Forecast", "Flagged", "Most flagged"]
    table("Alerts", [*header, "Sensitivity, exact", "Flagged, exact"], alerts())
    header = ["Errors", "Rows", "Coverage", "Forecast", "Width", "Width, exact"]
    table("Intervals at epsilon = 1", header, all_intervals())
