"""`fedcredal init`."""

import csv
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli import options
from fedcredal.cli.overwriting import check_output
from fedcredal.cli.printing import say, warn
from fedcredal.data.files import write_text
from fedcredal.data.names import Columns
from fedcredal.errors import InputError

if TYPE_CHECKING:
    from fedcredal.study.study import Study


@options.reads_a_table
def init(
    table: options.TableArgument,
    columns: Columns,
    output: Annotated[Path, typer.Option("--output", "-o", help="The study file.")] = Path(
        "study.toml"
    ),
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model, with its version. Asked if not given."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="The labels, if there are classes.")
    ] = None,
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=SHARE", help="A public guess of a class's share. Repeatable."),
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="Such as lac, aps, recall, absolute, ratio or cqr.")
    ] = None,
    logits: Annotated[
        bool, typer.Option("--logits", help="The classes' columns hold logits.")
    ] = False,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SCALE", help="A target, and a public guess of its errors. Repeatable."
        ),
    ] = None,
    horizon: Annotated[
        float | None,
        typer.Option(metavar="TIME", help="For censored times: cover them up to here."),
    ] = None,
    alpha: Annotated[float, typer.Option(help="The miss rate.")] = 0.1,
    abstain: Annotated[
        bool,
        typer.Option(
            "--abstain", help="Answer only when sure: at most --alpha of answers are wrong."
        ),
    ] = False,
    npv: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Rule out, with this negative predictive value."),
    ] = None,
    ppv: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Rule in, with this positive predictive value."),
    ] = None,
    epsilon: Annotated[float, typer.Option(help="The privacy loss at each site.")] = 1.0,
    guarantee: Annotated[
        str | None, typer.Option(help="superset, coverage or pooled. Default: the strongest.")
    ] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROWS", help="A site and its size, or 'unknown'. Repeatable."),
    ] = None,
    sites_from: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table with the columns `site` and `rows`."),
    ] = None,
    keeper: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=KEY", help="A line that `keeper create` printed. Repeatable."),
    ] = None,
    range_from: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Take `threshold_range`, or an alert's `cutoff_range`, from a PUBLIC table or "
            "an earlier predictor.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing study file.")] = False,
) -> None:
    """Draft a commented study file from a table's header. No figure from its rows goes into it.

    TABLE is a CSV, TSV, Parquet or Excel file.
    """
    from fedcredal.cli.drafting import guessed_keys, ranges_from, sizes_from
    from fedcredal.site.admission import missing_guess
    from fedcredal.site.study_table import StudyTable
    from fedcredal.study.study import Study

    check_output(output, "study", list(filter(None, [table, sites_from, range_from])))
    if output.exists() and not force:
        raise InputError(f"{output} exists. Give another name with -o, or replace it with --force")
    names = [name.strip() for row in csv.reader(classes or ()) for name in row]
    decides = abstain or npv is not None or ppv is not None
    if decides and score not in (None, "precision"):
        raise InputError("--abstain, --npv and --ppv choose the score `precision`: drop --score")
    stated = {
        "score": "precision" if decides else score,
        "classes": names,
        "outputs": "logits" if logits else None,
        "targets": options.pairs(target, "--target", "NAME=SCALE"),
        "horizon": horizon,
        "alpha": alpha,
    }
    keys, on_people = guessed_keys(table, columns, stated)
    if keys["score"] == "precision":
        keys = _with_predictive_values(keys, npv, ppv)
    sites = (sizes_from(sites_from) if sites_from else {}) | options.pairs(
        site, "--site", "NAME=ROWS"
    )
    keepers = options.pairs(keeper, "--keeper", "NAME=KEY")
    keys |= {
        "keepers": {name.strip('"'): key.strip('"') for name, key in keepers.items()} or None,
        "sites": sites or None,
        "class_shares": options.pairs(share, "--share", "CLASS=SHARE") or None,
    }
    if share and not keys.get("per_class"):
        raise InputError(
            "--share is for a study with `per_class`, which --npv, --ppv or one column of risks "
            "implies. Leave it out, and then set `per_class` and `class_shares` in the study file"
        )
    keys |= {"guarantee": guarantee} if guarantee else {}
    study = Study(**keys, epsilon=epsilon)
    if range_from:
        study = study.replace(**ranges_from(study, range_from, columns))
    try:
        source = StudyTable(study, table, columns, labelled=True)
        if study.horizon and not source.role("censored"):
            warn("the table has no column `censored`, so each of its times counts as complete")
    except InputError as error:
        warn(f"`release` could not read this table as it is: {error}")
    if model is None and sys.stdin and sys.stdin.isatty():
        model = typer.prompt("The model's name, with its version", "", show_default=False)
    draft = study.replace(model=model or None).to_toml()
    remark = "".join(f"# {line}\n" for line in textwrap.wrap(on_people, 96))
    write_text(output, draft.replace("\nunit = ", f"\n{remark}unit = ", 1))
    _describe(study, output, scales_given=bool(target))
    if on_people:
        say(on_people)
    if guess := missing_guess(study):
        say(f"It still needs {guess}.")
    if not model:
        say("What is the model called? Set `model`, so that another model's table is refused.")
    if columns.outputs or columns.roles != Columns().roles:
        say("The study holds no headers, so give the same --column options to the other commands.")
    listing = "" if sites else "list the sites and their sizes, "
    say(f"Check it, {listing}and run `fedcredal plan {output}`.")


def _describe(study: "Study", output: Path, *, scales_given: bool) -> None:
    """Say what the drafted study asks for."""
    from fedcredal.study.wording import promised

    noun = "targets" if study.targets else "tags" if study.strata.labelled else "classes"
    named = ", ".join(list(study.classes or study.targets or ())[:20])
    found = f" and the {noun} {named}" if named else ""
    say(f"Wrote {output}, with the score {study.score}{found}.")
    if study.scoring.logits:
        say('It reads those columns as logits: outputs = "logits".')
    if study.task.words.share_of:
        say(f"It asks for a rule that {study.task.words.verb} {promised(study)}.")
    if study.targets and not scales_given:
        say(
            "Each target has the scale 1, so all get intervals of one width. If their errors "
            "differ in size, set public guesses of them in `targets`, or give --target NAME=SCALE."
        )
    if study.strata.labelled:
        say(f"If under {study.strata.labelled:.0%} of cases have a tag, set `labelled_share`.")
    if study.is_alert:
        say(f"It asks for a sensitivity: one cut-off that finds {promised(study)}.")
        say(
            "The share flagged and the positive predictive value then depend on the model, and on "
            "how rare the outcome is. `simulate` measures them."
        )
    if study.cutoff_range:
        say("It expects the cut-off at a risk of {:g} to {:g}.".format(*study.cutoff_range))


def _with_predictive_values(
    keys: dict[str, Any], npv: float | None, ppv: float | None
) -> dict[str, Any]:
    """The keys with each class's rate. The positive class has the risks, or else is second."""
    rates, classes = {"--npv": npv, "--ppv": ppv}, keys["classes"]
    for option, rate in rates.items():
        if rate is not None and not (0 < rate < 1 and len(classes) == 2):
            raise InputError(
                f"{option} takes a rate between 0 and 1, such as 0.95, and needs two classes. "
                "With more, give --abstain, and set any `per_class` in the study file"
            )
    ordered = sorted(classes, key=lambda name: name in keys.get("per_class", ()))
    each = zip(ordered, rates.values(), strict=False)
    return keys | {"per_class": {name: round(1 - rate, 12) for name, rate in each if rate} or False}
