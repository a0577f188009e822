"""Federated LiDAR detection between vehicles, aggregated over a simulated radio link."""
