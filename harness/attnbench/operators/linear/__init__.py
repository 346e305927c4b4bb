"""Linear attention: the gated delta rule (gdn), Kimi delta attention (kda) and simple-gla. See definition.py."""
