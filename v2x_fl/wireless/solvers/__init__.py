"""Ways to choose F, t and r."""
