"""A layer's ops as a table: LaTeX, Markdown, plain text or JSON."""
