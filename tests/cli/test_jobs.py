"""The manual's jobs, run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    ["intervals", "rare-outcome", "decisions", "small-sites", "after-day-one", "images-and-tags"],
)
def test_a_job_runs_and_prints_what_it_shows(desk, capsys, job):
    """The noise is real. A rule that covers DL or UA so little as to raise an alarm has a chance
    below 1e-4, since EV is much harder."""
    environment = os.environ | {"PYTHON": sys.executable}
    start = 'fedcredal() { "$PYTHON" -m fedcredal "$@"; }\n'
    names, printed = {}, ""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / f"jobs/{job}.md").read_text("utf-8"), re.S)
    assert {language for language, _ in blocks} | {"sh"} == {"python", "sh", "text"}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            command = ["bash", "-ec", start + text]
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            print(result.stdout, result.stderr, file=sys.stderr)
            assert result.returncode == 0
            printed = result.stdout
            start += "".join(re.findall("^export .*\n", text, re.MULTILINE))
        else:
            assert set(map(str.strip, text.splitlines())) <= set(
                map(str.strip, printed.splitlines())
            )
    assert not Path(os.environ["FEDCREDAL_LEDGER"]).exists()
