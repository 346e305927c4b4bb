"""Another part of the project, and no plugin."""
