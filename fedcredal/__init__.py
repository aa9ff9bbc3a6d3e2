"""Federated, differentially private conformal prediction that is valid at every site.

Agree on a `Study`, and check it with `plan`. Each site makes one `release`. `aggregate` turns the
releases into a `Predictor`.
"""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that
# `import fedcredal` and `--help` stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
