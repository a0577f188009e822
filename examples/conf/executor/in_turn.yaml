_target_: my_executor.InTurn
