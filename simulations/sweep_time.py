"""Time a sweep of 6 budgets, 11 sites and 200 repeats over all methods, then halve each factor."""

import argparse
import time

import psutil
import tasks

import fedcredal as fc

FULL = {"epsilon": [0.25, 0.5, 1, 2, 4, 8], "sites": 11, "rows": 2_000, "repeats": 200}
HALVED = {"epsilon": [0.25, 1, 4], "sites": 5, "repeats": 100}


def processor_seconds() -> float:
    """Of this process and its workers, which stay alive between sweeps."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    task = tasks.delay()
    for change in ({}, *({factor: value} for factor, value in HALVED.items())):
        wall, processor = time.perf_counter(), processor_seconds()
        fc.sweep(**task, **FULL | change)
        wall, processor = time.perf_counter() - wall, processor_seconds() - processor
        print(f"{change or 'full'}: {wall:.0f} s, {processor:.0f} s of processor time", flush=True)


if __name__ == "__main__":
    main()
