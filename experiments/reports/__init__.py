"""Makes the tables, plots and pages that show results."""
