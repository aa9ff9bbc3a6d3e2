"""Warnings cross from the ServerApp's process to its caller's as lines of text."""

import warnings
from collections.abc import Iterable

from fedcredal.errors import FedcredalWarning

WARNING = "Warning: "


def warn_again(lines: Iterable[str]) -> None:
    for line in lines:
        if line.startswith(WARNING):
            warnings.warn(line.removeprefix(WARNING), FedcredalWarning, stacklevel=3)
