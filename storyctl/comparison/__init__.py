"""Several systems side by side: controls, tests, tables, the plot and the page."""
