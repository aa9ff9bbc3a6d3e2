import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_runs_and_prints_what_it_shows(desk, capsys):
    environment = os.environ | {"PYTHON": sys.executable}
    alias = 'fedcredal() { "$PYTHON" -m fedcredal "$@"; }\n'
    names, printed = {}, ""
    blocks = re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(encoding="utf-8"), re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "sh", "text"}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            command = ["bash", "-ec", alias + text]
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert (result.returncode, result.stderr) == (0, "")
            printed = result.stdout
        else:
            assert set(text.splitlines()) <= set(printed.splitlines())
    assert not Path(os.environ["FEDCREDAL_LEDGER"]).exists()
