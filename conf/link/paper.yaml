_target_: v2x_fl.wireless.link.Link
antennas: 500
power_dbm: 14.7712 # each vehicle's limit: 30 mW
server_noise_dbm: null # over the whole band; null is -160 dBm/Hz, so -90 at 10 MHz
vehicle_noise_dbm: null # the same; one for all vehicles, or a list
gamma: 1.0
server_power_dbm: null # if set, gamma is chosen each round to meet it; bits go at this, or at 30
phase_bits: null # of each phase shifter; null is exact
miss_probability: 0.0 # that a vehicle neither sends nor hears in a round
bandwidth_hz: 10.0e+6 # channel uses a second, and the band that noise is taken over
