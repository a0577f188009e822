_target_: v2x_fl.data_tools.embedded.simulator.Embedded
sway_deg: 0.3 # the most that a moving vehicle pitches and rolls
