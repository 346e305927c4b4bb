"""Each module holds one `command`, which imports what it needs only when it runs: that keeps `--help` quick."""
