"""Federated LiDAR detection between vehicles, aggregated over a simulated radio link.

import v2x_fl

run = v2x_fl.run("experiment=smoke", out="first")
run.ap, run.rounds
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
