"""The script of `attnbench repro` for softmax attention."""
