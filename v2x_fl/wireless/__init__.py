"""Channels, the UM-AirComp link and its solvers. Brackets cite arXiv 2101.12051."""
