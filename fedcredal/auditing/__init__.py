"""Checking a predictor on new rows, for the site's own eyes."""
