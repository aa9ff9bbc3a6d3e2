"""The flights as two tasks, each as the arguments that `sweep` takes."""

from typing import Any

from fedcredal.experiments import flights, sweeps


def delay() -> dict[str, Any]:
    return {"study": sweeps.study_for("delay"), "table": flights.table("delay")}


def bands() -> dict[str, Any]:
    return {"study": sweeps.study_for("bands"), "table": flights.table("bands")}
