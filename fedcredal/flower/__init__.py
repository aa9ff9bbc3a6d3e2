"""Calibration in a Flower app: `register` on its ClientApp, and `calibrate` in its ServerApp."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
