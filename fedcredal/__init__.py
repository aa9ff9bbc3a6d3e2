"""Federated, differentially private conformal prediction that is valid at every site."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedcredal.conformal.full import full_conformal as full_conformal
    from fedcredal.conformal.full import product_grid as product_grid
    from fedcredal.conformal.full_prototype import prototype_conformal as prototype_conformal
    from fedcredal.conformal.full_prototype import prototype_sets as prototype_sets
    from fedcredal.credal.credal_set import CredalSet as CredalSet
    from fedcredal.credal.hull import Hull as Hull
    from fedcredal.errors import BudgetError as BudgetError
    from fedcredal.errors import FedcredalWarning as FedcredalWarning
    from fedcredal.errors import InputError as InputError
    from fedcredal.errors import TooFewRowsError as TooFewRowsError
    from fedcredal.experiments.simulation import simulate as simulate
    from fedcredal.experiments.splits import Split as Split
    from fedcredal.experiments.sweeps import sweep as sweep
    from fedcredal.federation.auditing import audit as audit
    from fedcredal.federation.estimators import model_outputs as model_outputs
    from fedcredal.federation.ledger import Ledger as Ledger
    from fedcredal.federation.loading import load as load
    from fedcredal.federation.planning import plan as plan
    from fedcredal.federation.predictor import Predictor as Predictor
    from fedcredal.federation.releases import Release as Release
    from fedcredal.federation.server import aggregate as aggregate
    from fedcredal.federation.site import release as release
    from fedcredal.federation.study import Study as Study

# Each name is imported on first use, so that `import fedcredal` and `--help` stay quick.
_HOMES = {
    "BudgetError": "errors",
    "CredalSet": "credal.credal_set",
    "FedcredalWarning": "errors",
    "Hull": "credal.hull",
    "InputError": "errors",
    "Ledger": "federation.ledger",
    "Predictor": "federation.predictor",
    "Release": "federation.releases",
    "Split": "experiments.splits",
    "Study": "federation.study",
    "TooFewRowsError": "errors",
    "aggregate": "federation.server",
    "audit": "federation.auditing",
    "full_conformal": "conformal.full",
    "load": "federation.loading",
    "model_outputs": "federation.estimators",
    "plan": "federation.planning",
    "product_grid": "conformal.full",
    "prototype_conformal": "conformal.full_prototype",
    "prototype_sets": "conformal.full_prototype",
    "release": "federation.site",
    "simulate": "experiments.simulation",
    "sweep": "experiments.sweeps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("fedcredal")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedcredal' has no attribute {name!r}")
    return getattr(import_module(f"fedcredal.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
