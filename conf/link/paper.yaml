_target_: v2x_fl.wireless.link.Link
antennas: 500
power_dbm: 14.7712 # each vehicle's limit: 30 mW
server_noise_dbm: -90
vehicle_noise_dbm: -90
gamma: 1.0
