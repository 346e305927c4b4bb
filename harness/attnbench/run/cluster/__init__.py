"""Runs in shards: merging their files, and running them through Slurm."""


class Unfinished(Exception):
    """Some shards could not be finished. The rows that there are have been saved."""
