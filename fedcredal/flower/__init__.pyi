from .calibration import calibrate as calibrate
from .calibration import recheck as recheck
from .handlers import CalibrationMod as CalibrationMod
from .handlers import register as register
from .retrying import kept_weights as kept_weights
