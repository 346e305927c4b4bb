"""A backend's worker: it loads one plugin, and calls and times its kernel."""
