"""What the fleet does, in terms that any simulator can follow."""
