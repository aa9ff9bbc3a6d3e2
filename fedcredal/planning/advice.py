"""What to change in a study. Every site keeps a promise if it can, at the epsilon that was chosen."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from fedcredal.inputs.names import listed
from fedcredal.planning.guarantees import Outlook
from fedcredal.planning.pooling import Pooling, Trade
from fedcredal.schemes.scheme import USEFUL
from fedcredal.study.study import Study

_MOST_EPSILON = 4
_RANGE = " Add a `threshold_range`, which makes a pool tighter."


class Advice(NamedTuple):
    changes: dict[str, object]
    text: str


def advice(
    study: Study,
    outlooks: Sequence[Outlook],
    poolings: Sequence[Pooling],
    *,
    feasible: bool | None,
    useful: bool,
    named: bool,
) -> Advice:
    """`named`: the sites have names, so that pools can list them."""
    if feasible is None:
        return Advice(
            {}, "State the sites' sizes in the study, or give --rows, to see what to expect."
        )
    if useful:
        caveat = " Single sites are NOT covered." * study.roster.all_pooled
        return Advice({}, f"The study as it stands gives useful releases.{caveat}")
    start = "Regions would be wide" if feasible else "The smallest site cannot answer"
    if not feasible and (study.roster.all_pooled or study.pools):
        start = "Some site or pool has too few rows"
    options = [(trade, pooling) for pooling in poolings if (trade := pooling.advised())]
    for pooling in poolings:
        if pooling.trades[0].useful:
            return _described(study, start, pooling.changes(pooling.trades[0]))
    options = [
        (trade, pooling)
        for trade, pooling in options
        if named or not (trade.alone and trade.pooled)
    ]
    options.sort(key=lambda option: (not option[0].useful, option[0].pooled))
    most = 2 * USEFUL * (1.5 if study.strata else 1)
    if options and (options[0][0].useful or options[0][0].excess <= most):
        return _pooled(study, start, *options[0])
    dearer = [each for each in outlooks if (each.useful_epsilon or 99) <= _MOST_EPSILON]
    if dearer:
        best = min(dearer, key=lambda each: (each.guarantee == "pooled", each.useful_epsilon))
        keys: dict[str, object] = {"guarantee": best.guarantee, "epsilon": best.useful_epsilon}
        if best.guarantee == "pooled":
            keys |= {"levels": None, "pools": None}
        return _described(study, f"{start}, and no pool would do at this epsilon", keys)
    if options:
        return _pooled(study, start, *options[0])
    needs = [
        f"{o.least_rows:,} {study.units} {'in all' if o.guarantee == 'pooled' else 'a site'} under `{o.guarantee}`"
        for o in outlooks
        if o.least_rows
    ]
    return Advice({}, f"{start}. It takes a larger alpha, or {', or '.join(needs) or 'more rows'}.")


def _pooled(study: Study, start: str, trade: Trade, pooling: Pooling) -> Advice:
    changes, text = _described(study, start, pooling.changes(trade), bool(trade.pooled))
    if trade.pooled and trade.alone and "pools" in changes:
        text += (
            f" Pool the {trade.pooled:,} sites with under {trade.under:,} {study.units}: "
            f"{listed(pooling.rising[: trade.pooled], 10)}. They are then covered together, and the "
            f"other {trade.alone:,} each on their own."
        )
    if not changes:
        text = "The study works, though privacy widens its regions. No other pool would do better."
    scheme = pooling.pool_scheme
    unknown_range = trade.pooled and scheme and not all(getattr(scheme, "spans", [1]))
    return Advice(changes, text + _RANGE * bool(unknown_range))


def _described(study: Study, start: str, wanted: dict[str, object], pools: bool = False) -> Advice:
    changes = {key: value for key, value in wanted.items() if value != getattr(study, key)}
    keys = [f"{k} = {json.dumps(v)}" for k, v in changes.items() if v is not None and k != "pools"]
    text = f"{start}." + f" Set {' and '.join(keys)}." * bool(keys)
    text += "".join(f" Take out `{key}`." for key, value in changes.items() if value is None)
    if wanted["guarantee"] == "pooled":
        return Advice(changes, f"{text} Single sites are NOT covered.")
    return Advice(changes, text + " Every site is then covered." * (not pools and not study.pools))
