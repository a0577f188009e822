# As the study `street`, with its steps shared among 16 vehicles: 210 each.
options: >-
  experiment=street scenario.vehicles=16 recording.train_s=150 recording.val_s=75 local_rounds=1
x: airtime_s
metric: null # the task's first score
sweep:
  - rounds=15 training.steps=14
  - rounds=21 training.steps=10
schemes: # a string is run at each point of the sweep; a list gives the scheme's own points
  ideal: [aggregator=ideal rounds=35 training.steps=6 local_rounds=0]
  alone: [aggregator=none rounds=35 training.steps=6 local_rounds=0]
  masked: payload=masked
  cotaf:
    - aggregator=cotaf aggregator.step=1.5 rounds=7 training.steps=30
    - aggregator=cotaf aggregator.step=1.5 rounds=10 training.steps=21
