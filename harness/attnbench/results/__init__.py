"""The result CSV: its columns, and the file."""
