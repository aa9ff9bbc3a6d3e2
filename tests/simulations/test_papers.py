import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "simulations" / "papers"
pytestmark = pytest.mark.slow


def tables_of(script, options, folder):
    """Each table that the script prints, as rows of cells by their heading."""
    command = [sys.executable, SCRIPTS / script, *options.split(), "--figures", folder]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(list(folder.glob("*.png"))) == 1
    for block in printed.split("\n\n"):
        lines = [line[2:-2].split(" | ") for line in block.splitlines() if line.startswith("| ")]
        if lines:
            yield [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def test_an_e_posterior_has_a_mean_of_at_most_one_just_when_its_condition_holds(tmp_path):
    *_, bands = tables_of("bayesian.py", "--repeats=1", tmp_path)
    found = {(b["Condition"], float(b["Largest mean of 1 / bound"]) <= 1) for b in bands}
    assert found == {("True", True), ("False", False)}


def test_the_fast_path_equals_the_literal_one_and_the_ihdr_is_the_region(tmp_path):
    [outcomes] = tables_of("full_conformal.py", "--rows=20", tmp_path)
    assert {(row["Equal"], row["IHDR = region"]) for row in outcomes} == {("True", "True")}


def test_a_private_prototype_superset_holds_every_airlines_full_contour(tmp_path):
    *_, flights = tables_of("private_prototypes.py", "--draws=1 --splits=1", tmp_path)
    held = {row["Flights"]: row["Holds the full contour"] for row in flights}
    assert held["`superset`"] == held["not private"] == "11 of 11"
