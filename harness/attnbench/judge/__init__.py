"""Checks a kernel against its operator's reference. Every command that judges a kernel does it here."""
