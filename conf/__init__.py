"""Hydra config groups; installed as v2x_fl.conf."""
