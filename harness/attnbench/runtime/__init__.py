"""What a worker process stands on. It needs the standard library and its framework, and nothing else."""
