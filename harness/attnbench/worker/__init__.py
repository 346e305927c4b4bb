"""What runs inside a worker process. It needs the standard library and the plugin's framework, and nothing else."""
