"""A package beside the plugins."""
