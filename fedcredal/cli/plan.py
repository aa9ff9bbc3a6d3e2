"""`fedcredal plan`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.exits import TOO_FEW_ROWS
from fedcredal.cli.printing import say, say_json, say_table, shown

if TYPE_CHECKING:
    from fedcredal.federation.planning import Plan
    from fedcredal.federation.study import Study

_MOST_LISTED = 30


def plan(
    study: options.StudyArgument,
    rows: Annotated[
        int | None, typer.Option(help="Rows (or people) a site. Default: the study's sizes.")
    ] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites, for `pooled`.")] = None,
    hold_back: Annotated[
        float, typer.Option(metavar="SHARE", help="What each site will keep for its audit.")
    ] = 0.0,
    as_json: options.JsonOption = False,
) -> None:
    """Show what each guarantee would give, and what would work. Needs no data.

    STUDY is the study file. The exit code is 3 if a site of a known size cannot answer it.
    """
    from fedcredal.federation import planning
    from fedcredal.federation.study import Study

    settings = Study.load(study)
    result = planning.plan(settings, rows, sites=sites, hold_back=hold_back)
    if as_json:
        say_json({"study": settings.fingerprint, **asdict(result)})
    else:
        _show(settings, result)
    if result.feasible is False:
        raise typer.Exit(TOO_FEW_ROWS)


def _show(study: "Study", result: "Plan") -> None:
    from fedcredal.federation.outlook import USEFUL

    unit = "people" if study.unit == "person" else "rows"
    privacy = f"epsilon = {study.epsilon:g}" if study.private else "NOT private"
    say(f"Study {study.fingerprint[:12]}: {100 - 100 * study.alpha:g}% coverage, {privacy}.\n")
    table = [
        ["", "", "expected", "overshoot", unit, unit, "epsilon", "epsilon"],
        ["guarantee", unit, "coverage", "in rows", "least", "useful", "least", "useful"],
    ]
    table += [
        [
            each.guarantee + " (study)" * (each.guarantee == study.guarantee),
            shown(each.rows, ","),
            "too few" if each.rows and each.coverage is None else shown(each.coverage, ".1%"),
            shown(each.overshoot, ".1f"),
            *(shown(rows, ",") for rows in (each.least_rows, each.useful_rows)),
            *(shown(epsilon, "g") for epsilon in (each.least_epsilon, each.useful_epsilon)),
        ]
        for each in result.outlooks
    ]
    say_table(table, "<>>>>>>>")
    say("\nFigures are for the smallest site's own rule. The shared rule covers at least as much.")
    say(f"Useful: privacy raises coverage to at most {1 - (1 - USEFUL) * study.alpha:.1%}.")
    if study.per_class:
        say("Classes are taken to be of equal size. A rare one may be put in every set.")
    for each in result.outlooks:
        if each.note:
            say(f"{each.guarantee}: {each.note}.")
    if result.sites:
        smallest = sorted(result.sites.items(), key=lambda site: site[1][0])[:_MOST_LISTED]
        listed = [[s, f"{n:,}", f"{c:.1%}" if c else "too few"] for s, (n, c) in smallest]
        say()
        say_table([["site", unit, "expected coverage"], *listed], "<>>")
        if more := len(result.sites) - len(smallest):
            say(f"... and {more:,} more, none smaller")
    say(f"\n{result.advice}")
