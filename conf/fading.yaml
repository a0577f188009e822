# Shared by every flat channel.
correlation: 1.0 # ρ between the scattered part as measured and as the signal meets it
delay_s: 0.0 # from estimate to use; lowers ρ with speed, and turns a direct ray
speed_mps: null # null is each vehicle's recorded speed
carrier_ghz: 5.9
round_s: 3.0 # of the recorded drive between rounds
