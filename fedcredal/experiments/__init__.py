"""Simulations, sweeps, baselines and reports. Nothing computed here is private."""
