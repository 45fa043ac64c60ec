"""A folder with a table for each view: list it, load it, find the roles, and join the rows."""
