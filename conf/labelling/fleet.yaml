# How the fleet labels its own frames, under labels=self.
_target_: v2x_fl.cooperation.labelling.Labelling
passes: null # of relabelling; null is 2 after the seeds, and 1 from init
last_share: 0.5 # of the rounds, that train on the last pass
consensus: true # false takes each detection as it is
share: true # vehicles tell each other of the cars that stand
min_score: 0.7 # of a label
pose_noise_m: 0.0 # the standard deviation of an error that is added to each pose's x and y
pose_noise_deg: 0.0
assumed_noise_m: null # the noise that vehicles correct, such as your recording's; null is pose_noise_m
assumed_noise_deg: null
range_m: 70.0 # within which a vehicle's own box is heard; every message is priced for it
sidelink:
  power_dbm: 23.0
  bandwidth_hz: 10.0e+6
  in_sight: false # the path loss is that in sight, or else behind a building
