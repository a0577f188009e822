# The paper's scenario: the fleet roams in traffic.
_target_: v2x_fl.data_tools.scenarios.town.Town
seed: ${seed}
map: null # a CARLA town's name, or FILE.xodr for the embedded simulator; null is Town02, or generated
vehicles: 4
roadside_unit_m: null # [x, y, z]; null is 5 m above a kerb in the middle of the scene
roadside_lidar: false # true gives that unit a LiDAR like the one below, all round, as roadside_0
traffic:
  cars: 40
  vans: 4
  trucks: 3
  cyclists: 6
  pedestrians: 40
  parked_share: 0.7
lidar:
  channels: 64
  range_m: 100
  height_m: 1.7
  upper_fov_deg: 10
  lower_fov_deg: -30
  horizontal_fov_deg: 90 # 360 scans and labels all round
  azimuth_step_deg: 0.2
  attenuation_per_m: 0.004
  dropoff_general_rate: 0.0 # as in the frames of the paper's authors; CARLA's default is 0.45
  dropoff_intensity_limit: 0.8
  dropoff_zero_intensity: 0.4
  noise_stddev_m: 0.02
