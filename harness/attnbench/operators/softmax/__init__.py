"""Softmax attention. `definition.py` says what it computes, and `operator.py` offers it to the harness."""
