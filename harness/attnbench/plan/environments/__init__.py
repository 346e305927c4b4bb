"""Where each backend runs: what it needs, whether this interpreter has that, and cached environments made by uv."""
