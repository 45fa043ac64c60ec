"""From tables to a schema: what each column is for, and what it holds."""
