import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "simulations" / "papers"


@pytest.mark.parametrize(
    ("script", "option", "line"),
    [
        ("full_conformal.py", "--rows=20", "| True | True |"),
        ("bayesian.py", "--repeats=1", "| False | 44.556 |"),
        ("private_prototypes.py", "--draws=1 --splits=1", "| 11 of 11 |"),
    ],
)
def test_the_scripts_that_need_no_outside_data_print_and_draw(script, option, line, tmp_path):
    command = [sys.executable, SCRIPTS / script, *option.split(), "--figures", tmp_path]
    assert line in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(list(tmp_path.glob("*.png"))) == 1
