"""The cases of `attnbench check`, and how a failing one is made small."""
