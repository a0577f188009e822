# Shared by every channel.
correlation: 1.0 # ρ between the estimate that the solver sees and the true channel
delay_s: 0.0 # from estimate to use; lowers ρ with speed
speed_mps: null # null is each vehicle's recorded speed
carrier_ghz: 5.9
round_s: 3.0 # of the recorded drive between rounds
