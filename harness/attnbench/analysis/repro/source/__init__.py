"""A plugin's source, cut down to one case. Every step keeps its meaning, or raises `Unsure`."""
