"""Tables as people and spreadsheets save them. Shape lists and result files are both read through here."""
