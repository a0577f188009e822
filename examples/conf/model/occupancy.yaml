_target_: my_detector.OccupancyConfig
name: occupancy
channels: 32
