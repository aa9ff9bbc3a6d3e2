import psutil
import pytest

from fedcredal.flower.deploy.processes import running
from tests.flower.consortium import alive, until

# The shell is in a session of its own, outlives its parent, and never stops starting children.
_BREEDER = """
import subprocess

def breed():
    subprocess.run(["sh", "-c", "while :; do sleep 60 & sleep 0.002; done"], start_new_session=True)
"""


@pytest.mark.slow
def test_descendants_that_are_born_while_a_process_stops_end_too(tmp_path):
    def family():
        found = psutil.process_iter(["environ"])
        return alive(p for p in found if (p.info["environ"] or {}).get("MARK") == str(tmp_path))

    (tmp_path / "breeder.py").write_text(_BREEDER)
    try:
        with running("breeder:breed", env={"PYTHONPATH": str(tmp_path), "MARK": str(tmp_path)}):
            until(lambda: len(family()) > 5, "the children")
        assert not family()
    finally:
        for process in family():
            process.kill()
