"""An installed package, once site/ is on the path."""
