"""Noise and private mechanisms."""
