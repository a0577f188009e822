"""What a vehicle learns."""
