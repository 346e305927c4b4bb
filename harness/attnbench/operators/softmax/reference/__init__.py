"""The float64 answer, computed in tiles, and how far from it a right kernel may lie."""
