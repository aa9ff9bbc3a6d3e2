"""The ServerApp behind `fedcredal server run` and `server recheck`."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from pydantic import Field

from fedcredal.data.files import write_text
from fedcredal.data.values import Value, explained
from fedcredal.errors import FedcredalWarning, InputError, TooFewRowsError
from fedcredal.flower.calibration import calibrate_in, recheck_in
from fedcredal.flower.rounds import Rounds
from fedcredal.server.predictor import Predictor
from fedcredal.study.study import Study


class Job(Value):
    """The options of a run, which server/pyproject.toml describes. It travels as JSON."""

    timeout: Annotated[float, Field(gt=0, lt=10**7)] = 600
    without: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    survey: bool = False
    recheck: float | None = None
    labels: bool = True
    sealed: Path | None = None
    progress: Path | None = None

    @classmethod
    def of(cls, options: object) -> Self:
        with explained("invalid options for the run"):
            return cls.model_validate(options)


app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the ServerApp. The keys of the run's config are described in server/pyproject.toml."""
    source, out = (Path(str(context.run_config[key])) for key in ("study", "out"))
    job = Job.of(json.loads(str(context.run_config["job"])))
    if not all(path.is_absolute() for path in (source, out, job.sealed, job.progress) if path):
        raise InputError("each path in the run's config must be a full one on the SuperLink's host")
    say, check = partial(_say, job.progress), partial(_check_caller, job.progress)
    rounds = Rounds(grid, job.timeout, say, registered=True, check=check, folder=job.sealed)
    say(f"Waiting up to {job.timeout:g} s for the sites.")
    try:
        write_text(out, _result(rounds, job, source))
    except InputError as error:
        if job.progress:
            failure = json.dumps([isinstance(error, TooFewRowsError), str(error)])
            write_text(out.with_suffix(".error"), failure)
        raise


def _result(rounds: Rounds, job: Job, source: Path) -> str:
    if job.recheck is not None:
        rechecks = recheck_in(
            rounds, Predictor.load(source), job.recheck, labels=job.labels, without=job.without
        )
        return json.dumps([(made.kind, made.to_json()) for made in rechecks])
    # A caller gets the cautions from the predictor itself.
    with warnings.catch_warnings(
        action="ignore" if job.progress else "always", category=FedcredalWarning
    ):
        return calibrate_in(
            rounds, Study.load(source), survey=job.survey, without=job.without, sites=job.sites
        ).to_json()


def _say(progress: Path | None, line: str) -> None:
    print(line, flush=True)
    if progress:
        with progress.open("a", encoding="utf-8") as file:
            file.write(line + "\n")


def _check_caller(progress: Path | None) -> None:
    """Raise once the caller has lost its lock on this file, as it does however it ends."""
    if not progress:
        return
    import fcntl

    try:
        with progress.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    except FileNotFoundError:
        pass
    raise InputError("the command that started this run has ended, so no more sites are asked")
