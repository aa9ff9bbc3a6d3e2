"""`fedcredal plan`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_study_output, signed
from fedcredal.cli.printing import TOO_FEW_ROWS, say, say_json, say_table
from fedcredal.data.files import write_text

if TYPE_CHECKING:
    from fedcredal.assess.plan import Plan
    from fedcredal.study.study import Study

_MOST_LISTED = 12


def plan(
    study: options.StudyArgument,
    rows: Annotated[
        int | None, typer.Option(help="Rows (or people) a site. Default: the study's sizes.")
    ] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites have --rows rows.")] = None,
    hold_back: Annotated[
        float, typer.Option(metavar="SHARE", help="What each site will keep for its audit.")
    ] = 0.0,
    recheck_rows: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="A site's later cohorts. Default: as it calibrates."),
    ] = None,
    recheck_epsilon: Annotated[
        float | None, typer.Option(help="What a recheck pays. Default: the study's epsilon.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the study with the advice followed."),
    ] = None,
    as_json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Show what a study would give, and what to change. Needs no data.

    STUDY is the study file. The exit code is 3 if a member of a known size cannot answer it, or
    with -o, cannot answer the advised study.
    """
    from fedcredal.assess import plan as planning
    from fedcredal.study.study import Study

    if output:
        check_study_output(output, "plan", [study], force=force)
    settings = Study.load(study)
    settings.check_shares_are_used()
    result = planning.plan(
        settings,
        rows,
        sites=sites,
        hold_back=hold_back,
        recheck_rows=recheck_rows,
        recheck_epsilon=recheck_epsilon,
    )
    if as_json:
        seen = [
            {"member": f.name, "rows": f.rows, "falls_seen": f.falls()} for f in result.rechecks
        ]
        figures = asdict(replace(result, rechecks=()))
        say_json({"study": settings.fingerprint, **figures, "rechecks": seen})
    else:
        _show(settings, result)
    if output:
        advised = settings.replace(**result.changes)
        result = planning.plan(advised, rows, sites=sites, hold_back=hold_back)
        if result.feasible is not False:
            write_text(output, signed(advised.to_toml(), "plan"))
            if not as_json:
                keys = " Only `keepers` can make their keys, so it adds none."
                say(f"Wrote {output}, with that advice followed.{keys if result.keepers else ''}")
    if result.feasible is False:
        raise typer.Exit(TOO_FEW_ROWS)


def _show(study: "Study", result: "Plan") -> None:
    from fedcredal.study.wording import measure, promised

    rate, does = measure(study), study.task.words.verb
    privacy = f"epsilon = {study.epsilon:g}" if study.private else "NOT private"
    say(f"Study {study.fingerprint[:12]}: {does} {promised(study)}, {privacy}.\n")
    if study.has_cutoffs and study.threshold_range:
        score: Any = study.scoring
        high, low = map(score.cutoff, study.threshold_range)
        say(
            f"`threshold_range` is in scores, and means a cut-off at a risk of {low:.3g} to "
            f"{high:.3g}. In a new study, give the risks as `cutoff_range`.\n"
        )
    _show_guarantees(study, result, rate)
    members = {f"{name} (pool)": found for name, found in result.pools.items()}
    members |= dict(sorted(result.sites.items(), key=lambda site: site[1][0])[:_MOST_LISTED])
    if members:
        lines = [
            [name, f"{n:,}", f"{c:.1%}" if c else "too few"] for name, (n, c) in members.items()
        ]
        say()
        say_table([["member", study.units, f"expected {rate}"], *lines], "<>>")
        if (more := len(result.sites) - _MOST_LISTED) > 0:
            say(f"... and {more:,} more, none smaller")
    if result.swing:
        say(
            f"\nOne calibration can be lucky or unlucky. In 9 of 10, a member's own {rate} is from "
            f"{result.swing[0]:.1%} to {result.swing[1]:.1%}, where it varies most."
        )
    if result.chance_short is not None:
        say(
            f"The chance that some member's {rate} is below the target is at most about "
            f"{result.chance_short:.0%}." + ("" if study.confidence else " `confidence` sets it.")
        )
    for foresight in result.rechecks:
        say(foresight.in_words())
    if result.alternatives:
        say("\nOther studies that would work, the best first:")
        for each in result.alternatives:
            say(f"- {each.text}")
    say(f"\n{result.advice}")


def _show_guarantees(study: "Study", result: "Plan", rate: str) -> None:
    from fedcredal.study.wording import shown

    table = [
        ["", "", "expected", "in 9 of 10", "overshoot", *[study.units] * 2, *["epsilon"] * 2],
        ["guarantee", study.units, rate, "studies", "in rows", *["least", "useful"] * 2],
    ]
    table += [
        [
            each.guarantee + (" (study)" if each.guarantee == study.guarantee else ""),
            shown(each.rows, ","),
            "too few" if each.rows and each.coverage is None else shown(each.coverage, ".1%"),
            "{:.0%} to {:.0%}".format(*each.usual) if each.usual else "-",
            shown(each.overshoot, ".1f"),
            *(shown(rows, ",") for rows in (each.least_rows, each.useful_rows)),
            *(shown(epsilon, "g") for epsilon in (each.least_epsilon, each.useful_epsilon)),
        ]
        for each in result.outlooks
    ]
    say_table(table, "<>>>>>>>>")
    part = "half" if study.strata.divided or study.confidence else "a quarter"
    shared = study.task.words.shared
    say(f"\nFigures are for the smallest site's own rule. The shared rule {shared}.")
    say(f"Useful: {rate} passes the target by at most {part} of the miss rate.")
    for each in result.outlooks:
        if each.note:
            say(f"{each.guarantee}: {each.note}.")
