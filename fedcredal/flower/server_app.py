"""The ServerApp: collect one release from each site, and aggregate them."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.server import aggregate
from fedcredal.federation.study import Study
from fedcredal.flower.collection import Collection, Node, Outcome
from fedcredal.flower.relay import WARNING

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """The keys of the run's config are described in server/pyproject.toml."""
    config = context.run_config
    study, out = Study.load(_path(config["study"], "study")), _path(config["out"], "out")
    without = json.loads(str(config["without"]))
    sites = json.loads(str(config["sites"])) or expected_sites(study, without)

    def say(line: str) -> None:
        print(line, flush=True)
        if config["progress"]:
            with _path(config["progress"], "progress").open("a", encoding="utf-8") as file:
                file.write(line + "\n")

    collection = Collection(grid, study, lambda: registered_names(grid))
    outcomes = collection.outcomes(sites, float(config["timeout"]))
    say(f"Waiting up to {float(config['timeout']):g} s for {len(sites)} site(s).")
    predictor_from(study, outcomes, without, say).save(out)


def expected_sites(study: Study, without: Sequence[str]) -> list[str]:
    """The sites to ask. Checked before any is asked, since a corrected study is a new one."""
    if study.sites is None:
        raise InputError('the study must name its sites, as in sites = ["north", "south"]')
    if unknown := sorted(set(without) - set(study.sites)):
        raise InputError(f"cannot go without {unknown[0]!r}: it is not among the study's sites")
    if not (sites := [site for site in study.sites if site not in without]):
        raise InputError("cannot go without every site")
    return sites


def registered_names(grid: Grid) -> dict[str, Node]:
    """Online nodes by the name that their key is registered under, if no other has it too."""
    nodes = list(grid.get_nodes())
    times = Counter(node.name for node in nodes)
    return {n.name: Node(n.node_id, n.last_activated_at) for n in nodes if times[n.name] == 1}


def predictor_from(
    study: Study,
    outcomes: Iterable[tuple[str, Outcome]],
    without: Sequence[str],
    say: Callable[[str], None],
) -> Predictor:
    """The predictor, or an error that names every site that gave no release."""
    releases, problems = [], []
    for site, outcome in outcomes:
        if isinstance(outcome, str):
            problems.append(site)
            say(f"{site}: {outcome}")
        else:
            releases.append(outcome)
            say(f"{site}: answered")
    if problems:
        raise InputError(
            f"no predictor was made: there is no release from {', '.join(map(repr, problems))}. "
            "Run the study again, which costs the sites that answered nothing, or go on without "
            "these sites (--without)"
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FedcredalWarning)
        predictor = aggregate(study, releases, without=without)
    for warning in caught:
        if warning.category is FedcredalWarning:
            say(f"{WARNING}{warning.message}")
    return predictor


def _path(value: object, key: str) -> Path:
    if not Path(str(value)).is_absolute():
        raise InputError(f"the run config's {key!r} must be a full path on the SuperLink's host")
    return Path(str(value))
