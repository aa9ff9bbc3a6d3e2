"""Wall time and bytes per site on Flower: deployed on loopback, and in its simulation.

python simulations/flower_scale.py [--deployed 3 10] [--simulated 100 1000]
"""

import argparse
import os
import time

import numpy as np

import fedcredal as fc
from fedcredal.experiments.engine.runtimes import deployed, run_flower
from fedcredal.flower import protocol

ROWS = 2000


def consortium(count: int) -> tuple[fc.Study, dict[str, tuple[np.ndarray, np.ndarray]]]:
    generator = np.random.default_rng(0)
    sites = {
        f"site-{k:04}": (np.zeros(ROWS), generator.normal(0, 1 + k / count, ROWS))
        for k in range(count)
    }
    return fc.Study(score="absolute", epsilon=1, sites=list(sites)), sites


def payloads(predictor: fc.Predictor) -> str:
    """The mean bytes of the request's and the reply's contents."""
    pairs = [
        (protocol.request(predictor.study, release.site), protocol.reply(release))
        for release in predictor.releases
    ]
    sizes = [[next(iter(half.values())).count_bytes() for half in pair] for pair in pairs]
    return " / ".join(f"{size:,.0f}" for size in np.mean(sizes, axis=0))


def in_deployment(count: int) -> list[str]:
    study, sites = consortium(count)
    start = time.perf_counter()
    with deployed(study, sites, lambda _: None) as coordinator:
        ready = time.perf_counter()
        result = coordinator.run(study, timeout=600, say=lambda _: None)
        done = time.perf_counter()
    messages = f"{result.bytes_out / count:,.0f} / {result.bytes_in / count:,.0f}"
    return [f"{ready - start:.1f}", f"{done - ready:.1f}", payloads(result.predictor), messages]


def in_simulation(count: int) -> list[str]:
    study, sites = consortium(count)
    start = time.perf_counter()
    predictor = run_flower(study, sites, seed=0)
    return ["-", f"{time.perf_counter() - start:.1f}", payloads(predictor), "-"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--deployed", type=int, nargs="*", default=[3, 10])
    parser.add_argument("--simulated", type=int, nargs="*", default=[100, 1000])
    given = parser.parse_args()
    print("| Runtime | Sites | Start-up, s | Study, s | Payload in / out | Messages in / out |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, measure in (("deployed", in_deployment), ("simulated", in_simulation)):
        for count in getattr(given, name):
            print(f"| {' | '.join([name, f'{count:,}', *measure(count)])} |", flush=True)
    print(f"\n{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f} at the end")


if __name__ == "__main__":
    main()
