"""What follows from rows alone: ranking, gates, `why`, `diff`, reports and `repro`."""
