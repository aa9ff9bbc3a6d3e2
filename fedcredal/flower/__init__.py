"""The Flower apps and their launchers."""
