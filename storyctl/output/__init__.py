"""The terminal, tables in four formats, and page templates."""
