"""Preparing a model's inputs."""
