# @package _global_
# The clusters of 3GPP TR 37.885 along the recorded drive. They move within a round.
channel:
  _target_: v2x_fl.wireless.urban.Urban
  speed_mps: null # for the Doppler shifts; null is each vehicle's recorded speed
  carrier_ghz: 5.9
  round_s: null # of the recorded drive between rounds; null spreads them over 420 s
  scatterer_speed_mps: 0.0 # the top speed of what the paths bounce off

link:
  server_power_dbm: 30
