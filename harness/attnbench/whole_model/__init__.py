"""Builds and runs a transformers model, for the commands `attnbench model` and `attnbench capture`."""
