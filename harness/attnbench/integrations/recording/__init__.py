"""Records the attention calls of a running program as a workload, for `record` and `attnbench profile`."""
