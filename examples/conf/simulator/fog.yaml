_target_: my_simulator.Fog
mean_range_m: 30
