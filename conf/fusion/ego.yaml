# No sharing: the baseline, on the whole fleet's truth.
_target_: v2x_fl.cooperation.Ego
range_m: 70.0 # members further apart do not hear each other
pose_noise_m: 0.0 # the standard deviation of a sender's x and of its y
pose_noise_deg: 0.0 # and of its heading
delay_s: 0.0 # from a scan until its message can be used
loss_probability: 0.0 # that a listener misses a message
