"""From options and scenario files to a list of jobs. Nothing here runs a plugin."""
