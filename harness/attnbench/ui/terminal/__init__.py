"""Progress, tables and verdicts, as the terminal shows them."""
