"""What one guarantee would give at a study's smallest member."""

from dataclasses import dataclass

from fedcredal.schemes.scheme import Forecast, Scheme, Size
from fedcredal.site.feasibility import forecast_for, least_epsilon, least_rows
from fedcredal.study.roster import Roster


@dataclass(frozen=True)
class Outlook:
    """One guarantee at the smallest site that is covered alone; for `pooled`, over all the rows.

    `coverage` is what to expect there, and `usual` its range in nine calibrations of ten.
    `overshoot` is the rows by which the threshold passes the exact one. These are None if no
    informative release is possible, or if no size is known.
    `least_*` make a release possible, and `useful_*` make it useful, each on its own. `note` says
    what the figures leave out.
    """

    guarantee: str
    rows: int | None
    coverage: float | None
    usual: tuple[float, float] | None
    overshoot: float | None
    useful: bool
    least_rows: int | None
    useful_rows: int | None
    least_epsilon: float | None
    useful_epsilon: float | None
    note: str | None


def outlook(scheme: Scheme, roster: Roster) -> Outlook:
    sizes = [roster.size(site, rows) for site, rows in roster.sites.items() if rows]
    if scheme.guarantee == "pooled":
        size, epsilon = roster.pooled(sizes), roster.epsilon
        notes = ["figures are for the sites taken together. Single sites are NOT covered"]
    else:
        lone = roster.alone.values() or sizes or [Size(0, roster.epsilon)]
        size = min(lone, key=lambda each: each.rows * (each.epsilon or 1))
        epsilon, notes = size.epsilon, []
    forecast = forecast_for(scheme, size) if size.rows else None
    if forecast and forecast.stratum is not None:
        named = f"{forecast.stratum!r}, with about {forecast.rows:,} rows"
        labelled = f"the {forecast.rows:,} or so cases with a true label (`labelled_share`)"
        notes.append(f"figures are for {named if forecast.stratum else labelled}")
    return Outlook(
        guarantee=scheme.guarantee,
        rows=size.rows or None,
        coverage=forecast.coverage if forecast else None,
        usual=usual_range(forecast) if forecast else None,
        overshoot=forecast.overshoot if forecast else None,
        useful=bool(forecast and forecast.useful),
        least_rows=least_rows(scheme, size.epsilon, size.draws),
        useful_rows=least_rows(scheme, size.epsilon, size.draws, useful=True),
        least_epsilon=least_epsilon(scheme, size, epsilon),
        useful_epsilon=least_epsilon(scheme, size, epsilon, useful=True),
        note="; ".join(filter(None, [*notes, forecast.note if forecast else None])) or None,
    )


def usual_range(forecast: Forecast) -> tuple[float, float]:
    """The coverage in nine calibrations of ten, taken to be normal."""
    reach = 1.645 * forecast.deviation
    return forecast.coverage - reach, min(forecast.coverage + reach, 1.0)
