"""The input sets on which a kernel is judged."""
