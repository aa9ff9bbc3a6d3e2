"""Two keepers as an earlier version stored them, with the study that names them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import fedcredal as fc

FOLDER = Path(__file__).parents[1] / "stored" / "2" / "keepers"
STUDY = fc.Study.load(FOLDER / "study.toml")
KEEPERS = ("north", "south")


def restored(name, folder):
    path = folder / f"{name}.keeper"
    if not path.exists():
        with closing(sqlite3.connect(path)) as database:
            database.executescript((FOLDER / f"{name}.keeper.sql").read_text())
    return fc.Keeper(path)
