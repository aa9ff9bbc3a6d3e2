"""Credal sets, their hull, and measures of uncertainty."""
