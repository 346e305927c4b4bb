"""`--trace`: a workload from a trace of the PyTorch profiler, or from a log of requests."""
