import io
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.cli.main import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def table(self):
        return pl.read_csv(io.StringIO(self.out), infer_schema=False)


class Desk:
    """An empty folder with its own ledger, in which commands run as a user types them."""

    def __init__(self, capture):
        self.capture = capture

    def run(self, command, code=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command))
        result = Result(stop.value.code, *self.capture.readouterr())
        assert result.code == code, result.err
        return result

    def refused(self, command, code=1):
        """The one-line error of a command that spends nothing and changes no file."""

        def state():
            files = {p: p.read_bytes() for p in Path().rglob("*") if p.is_file()}
            files.pop(Path("ledger.sqlite"), None)
            return files, fc.Ledger().entries()

        before = state()
        error = self.run(command, code).err
        assert state() == before
        assert error.startswith("Error: ")
        assert error.count("\n") == 1
        return error

    def study(self, **keys):
        keys = {"score": "lac" if "classes" in keys else "absolute", **keys}
        study = fc.Study(**keys, private="epsilon" in keys)
        study.save("study.toml")
        return study

    def table(self, path="t.csv", **columns):
        pl.DataFrame(columns, strict=False).write_csv(path)

    def numbers(self, path="t.csv", rows=1000, seed=0, spread=1.0, **more):
        """A regression whose errors are normal."""
        prediction, error = np.random.default_rng(seed).normal(size=(2, rows))
        self.table(path, prediction=prediction, label=prediction + spread * error, **more)

    def classes(self, path="t.csv", rows=1000, seed=0, **more):
        """A well-calibrated classifier for the classes a, b and c."""
        generator = np.random.default_rng(seed)
        proba = generator.dirichlet([0.6] * 3, rows)
        labels = (proba.cumsum(axis=1)[:, :2] < generator.random((rows, 1))).sum(axis=1)
        names = ["a", "b", "c"]
        outputs = dict(zip(names, proba.T, strict=True))
        self.table(path, label=np.array(names)[labels], **outputs, **more)
        return proba

    def calibrate(self, options="", **tables):
        """Release each site's table and aggregate. Returns all that went to standard error."""
        tables, errors = tables or {"north": "t.csv"}, ""
        for site, table in tables.items():
            command = f"release study.toml {table} --site {site} -o {site}.json {options}"
            errors += self.run(f"{command} --allow-non-private").err
        files = " ".join(f"{site}.json" for site in tables)
        return errors + self.run(f"aggregate study.toml {files} -o p.json").err


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDCREDAL_LEDGER", str(tmp_path / "ledger.sqlite"))
    return Desk(capsys)
