"""Running a row again: by a command, or by a script that needs no attnbench. Nothing here runs a plugin."""
