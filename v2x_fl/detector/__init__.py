"""The SECOND detector (Yan, Mao and Li, 2018)."""
