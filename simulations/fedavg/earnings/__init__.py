"""An ordinary Flower app, with calibration added."""
