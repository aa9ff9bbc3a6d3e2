"""`fedcredal aggregate`."""

from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli import options
from fedcredal.cli.printing import say, say_json
from fedcredal.tables.overwriting import check_output


def aggregate(
    study: options.StudyArgument,
    releases: Annotated[
        list[Path],
        typer.Argument(metavar="RELEASE...", help="One a site and any tallies, or a folder."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The predictor.")] = Path(
        "predictor.json"
    ),
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE", help="Go on without this expected site. Repeatable."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Combine the sites' releases into one predictor, which anyone may be given.

    Give the STUDY file, and one RELEASE for each site that it expects. If any are sealed,
    give each keeper's tally too.
    """
    from fedcredal.cli.received import received
    from fedcredal.server import aggregation
    from fedcredal.study.study import Study

    check_output(output, "predictor", [study, *releases])
    settings = Study.load(study)
    with received(releases, "release") as given:
        predictor = aggregation.aggregate(settings, given, without=without or ())
    predictor.save(output)
    if not as_json:
        say(f"{predictor.summary()}\nWrote {output}.")
        return
    say_json(
        {
            "output": str(output),
            "study": settings.fingerprint,
            "guarantee": settings.guarantee,
            "sites": predictor.sites,
            "pools": {name: m.sites for name, m in predictor.members.items() if m.pooled},
            "missing": predictor.missing,
            "binding_site": predictor.binding_site,
            "bounds": [bound.model_dump() for bound in predictor.bounds],
            "performance": [
                {"pool": name, "group": group, **vars(figures)}
                for name, member in predictor.members.items()
                if member.pooled and settings.is_alert
                for group, figures in predictor.performance(name).items()
            ],
            "summary": predictor.summary(),
        }
    )
