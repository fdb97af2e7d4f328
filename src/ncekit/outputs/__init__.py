"""Safe writing, tables, the model folder and reports."""
