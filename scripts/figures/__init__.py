"""The published tables, and the commands that they come from."""
