"""Run with the arguments MODULE:FUNCTION ARGUMENT..., it makes a call that leaves no process.

Standard input is a pipe from the parent. It closes when the parent ends, even by SIGKILL, and
then this process and all its descendants end too.
"""

import os
import pkgutil
import sys
import threading
from contextlib import suppress

import psutil

from fedcredal.errors import InputError


def _kill_descendants() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def _end_with_parent() -> None:
    os.read(0, 1)
    _kill_descendants()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])
    except InputError as error:
        sys.exit(f"Error: {error}")
    finally:
        _kill_descendants()
