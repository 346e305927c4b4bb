"""Wording, ranking and terminal output, which every command shares. Everything here works from rows alone."""
