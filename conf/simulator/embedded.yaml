_target_: v2x_fl.data_tools.embedded.simulator.Embedded
