# Rayleigh, with path losses from 60 to 80 dB.
defaults:
  - rayleigh
  - _self_

spread_db: 20
