_target_: my_channel.Correlated
neighbours: 0.9
path_loss_db: 60
