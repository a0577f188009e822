_target_: my_task.Quadrants
samples: 100
learning_rate: 0.5
