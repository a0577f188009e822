_target_: v2x_fl.data_tools.scenario.Recording
warm_up_s: 10
train_s: 400
gap_s: 20
val_s: 150
interval_s: 1
