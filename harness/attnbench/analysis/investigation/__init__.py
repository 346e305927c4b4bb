"""Answers from result files alone: why one backend is slower, and what changed between two runs."""
