"""The documented import path of `Columns`."""
