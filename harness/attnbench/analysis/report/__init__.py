"""`attnbench report`: rows become a summary, and the summary a page, figures or Markdown."""
