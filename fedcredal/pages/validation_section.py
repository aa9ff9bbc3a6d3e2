"""What the page of a `precision` predictor shows of its model."""

from typing import NamedTuple

from fedcredal.pages.style import svg
from fedcredal.pages.validation_figures import calibration, decision_curve
from fedcredal.server.predictor import Predictor
from fedcredal.server.validation import Validation
from fedcredal.study.wording import Row, Table

_MOST_DRAWN = 13


class Validated(NamedTuple):
    """`plots` are SVG, by place and then by what they show. `undrawn` members have none."""

    table: Table
    plots: dict[str, dict[str, str]]
    undrawn: int


def validated(predictor: Predictor) -> Validated:
    """All members together, and then each one. Groups are shown for all members together."""
    places = {
        member.title[0].upper() + member.title[1:]: predictor.validation(name)
        for name, member in predictor.members.items()
    }
    if len(places) > 1:
        places = {"All sites together": predictor.validation()} | places
    groups = {
        f"Group {group!r}, at all sites together": predictor.validation(group=group)
        for group in predictor.study.groups or ()
    }
    rows = [Row(name, [found.auc, found.prevalence]) for name, found in (places | groups).items()]
    outcome = "cases" if len(predictor.study.classes or ()) == 2 else "right"
    plots = {name: _plots(places[name]) for name in list(places)[:_MOST_DRAWN]}
    return Validated(Table(["where", "AUC", outcome], rows), plots, len(places) - len(plots))


def _plots(validation: Validation) -> dict[str, str]:
    plots = {"The observed rate in each band": svg(calibration(validation))}
    if validation.net_benefit:
        plots["The net benefit of acting from each risk"] = svg(decision_curve(validation))
    return plots
