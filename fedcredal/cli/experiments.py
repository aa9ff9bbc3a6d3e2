"""`demo`, `simulate` and `sweep`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fedcredal.cli.options import Command, StudyArgument, TableArgument, expanding, reads_a_table
from fedcredal.data.names import Columns

app = typer.Typer()

_SITES, _VARY = "Making sites", "What to vary (values with commas between)"

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results and report.")]
Runtime = Annotated[
    Literal["embedded", "flower", "deployment"],
    typer.Option(help="What runs the one draw that is saved. The repeats are always embedded."),
]
Repeats = Annotated[int, typer.Option(help="How many random splits to average over.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same results.")]
_SITES_HELP = "How many sites. Default: the table's, or 10 for a split."
_ROWS_HELP = "Calibration rows a site. Default: as the study states, or 75% of each site's."


def _values(text: str) -> Any:
    return typer.Option(metavar="LIST", help=text, rich_help_panel=_VARY)


@app.command(cls=Command)
def demo(
    out: Out = Path("fedcredal-demo"),
    runtime: Runtime = "embedded",
    task: Annotated[
        Literal["delay", "bands"], typer.Option(help="Predict minutes, or one of five bands.")
    ] = "delay",
    repeats: Repeats = 100,
    seed: Seed = 0,
) -> None:
    """See 11 airlines share one private rule that covers every one of them."""
    from fedcredal.cli.experiments_text import say_demo
    from fedcredal.experiments.sweeps import run, study_for

    with _resumable(out):
        results = run(task, out, runtime=runtime, repeats=repeats, seed=seed)
    say_demo(results, study_for(task), out, runtime)


def _common(
    repeats: Repeats = 200,
    seed: Seed = 0,
    jobs: Annotated[
        int | None, typer.Option(help="Worker processes. Default: one for each core.")
    ] = None,
    baselines: Annotated[bool, typer.Option(help="Run the other methods too.")] = True,
    split: Annotated[
        Literal["equal", "label-skew", "shift", "unequal"] | None,
        typer.Option(
            "--split",
            metavar="KIND",
            rich_help_panel=_SITES,
            help="Deal the rows out to sites: equal, label-skew, shift or unequal. "
            "Default: use the site column.",
        ),
    ] = None,
    concentration: Annotated[
        float | None,
        typer.Option(
            help="For label-skew: less is more skewed. Default: 0.5.", rich_help_panel=_SITES
        ),
    ] = None,
    along: Annotated[
        str | None,
        typer.Option(
            metavar="HEADER", help="For shift: the column to sort by.", rich_help_panel=_SITES
        ),
    ] = None,
    survey: Annotated[
        bool, typer.Option("--survey", help="First learn the intervals' shape, for every method.")
    ] = False,
) -> dict[str, Any]:
    """The options that `simulate` and `sweep` share, as arguments for a sweep."""
    from fedcredal.experiments.population import Split

    if concentration is not None and split != "label-skew":
        raise typer.BadParameter("needs --split label-skew", param_hint="--concentration")
    if (along is not None) != (split == "shift"):
        raise typer.BadParameter("and --split shift go together", param_hint="--along")
    given: dict[str, Any] = {} if concentration is None else {"concentration": concentration}
    return {
        "repeats": repeats,
        "seed": seed,
        "jobs": jobs,
        "baselines": baselines,
        "split": split and Split(split, along=along, **given),
        "survey": survey,
    }


@app.command(cls=Command)
@reads_a_table
@expanding("common", _common)
def simulate(
    study: StudyArgument,
    table: TableArgument,
    out: Out,
    columns: Columns,
    common: dict[str, Any],
    runtime: Runtime = "embedded",
    sites: Annotated[int | None, typer.Option(help=_SITES_HELP, rich_help_panel=_SITES)] = None,
    rows: Annotated[int | None, typer.Option(help=_ROWS_HELP, rich_help_panel=_SITES)] = None,
) -> None:
    """Try a study on a table that you may see whole. The results are NOT private."""
    _run(study, table, out, columns=columns, sites=sites, rows=rows, runtime=runtime, **common)


@app.command(cls=Command)
@reads_a_table
@expanding("common", _common)
def sweep(
    study: StudyArgument,
    table: TableArgument,
    out: Out,
    columns: Columns,
    common: dict[str, Any],
    epsilon: Annotated[str | None, _values("Budgets, such as 0.25,0.5,1,2.")] = None,
    delta: Annotated[str | None, _values("Values of delta, for superset.")] = None,
    alpha: Annotated[str | None, _values("Miss rates.")] = None,
    guarantee: Annotated[str | None, _values("Default: superset,coverage,pooled.")] = None,
    sites: Annotated[str | None, _values(_SITES_HELP)] = None,
    rows: Annotated[str | None, _values(_ROWS_HELP)] = None,
) -> None:
    """Simulate every combination of some settings. The results are NOT private."""
    factors = {"epsilon": epsilon, "delta": delta, "alpha": alpha, "guarantee": guarantee}
    factors |= {"sites": sites, "rows": rows}
    lists = {name: _listed(name, text) for name, text in factors.items()}
    _run(study, table, out, columns=columns, **lists, **common)


def _listed(name: str, text: str | None) -> list[str] | None:
    values = None if text is None else [value.strip() for value in text.split(",")]
    for value in values or ():
        if value.startswith("0") and value[:2].isdigit() and (name, value) != ("delta", "0"):
            problem = f"has {value!r}. Commas separate the values, so write 1000 and 0.05"
            raise typer.BadParameter(problem, param_hint=f"--{name}")
    return values


def _run(study_file: Path, table: Path, out: Path, **options: Any) -> None:
    from fedcredal.cli.experiments_text import say_results
    from fedcredal.experiments import sweeps
    from fedcredal.study.study import Study

    study = Study.load(study_file)
    with _resumable(out):
        results = sweeps.sweep(study, table, out=out, **options)
    say_results(results, study, out)


@contextmanager
def _resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. Finished cells are kept in {out}: run again to go on.", file=sys.stderr)
        raise
