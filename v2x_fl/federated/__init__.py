"""Rounds of local training and aggregation."""
