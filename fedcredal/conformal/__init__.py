"""Scores and contours."""
