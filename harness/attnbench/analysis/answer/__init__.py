"""Works out from the rows which backend wins where. The terminal, the page and the Markdown all show this summary."""
