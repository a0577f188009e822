# @package _global_
# Sionna RT's paths through the buildings and vehicles of an embedded dataset.
channel:
  _target_: v2x_fl.wireless.raytraced.Raytraced
  speed_mps: null # for the Doppler shifts; null is each vehicle's recorded speed
  carrier_ghz: 5.9
  round_s: null # of the recorded drive between rounds; null spreads them over 420 s
  bounces: 3
  rays: 300000 # more find more of the weak paths
  cache: null # the folder of traced paths; null is world/paths in the dataset

link:
  server_power_dbm: 30
