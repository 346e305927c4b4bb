"""Schedules and supervises the workers, and makes rows. It imports no framework."""
