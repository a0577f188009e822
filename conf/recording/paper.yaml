_target_: v2x_fl.data_tools.recording.Recording
train_s: 60
val_s: 50
interval_s: 0.2
episode_s: 60
warm_up_s: 10
