# Test error against airtime, on the paper's link at a low power. Every run takes 60 steps.
options: >-
  task=mnist task.vehicles=4 task.samples=50 task.test_samples=500 link.power_dbm=-45 rounds=12
  task.steps=5
x: airtime_s
metric: null # the task's first score
sweep:
  - rounds=2 task.steps=30
  - rounds=5 task.steps=12
  - rounds=12 task.steps=5
  - rounds=30 task.steps=2
schemes: # a string is run at each point of the sweep; a list gives the scheme's own points
  ideal: [aggregator=ideal rounds=30 task.steps=2]
  alone: [aggregator=none rounds=1 task.steps=60]
  update: payload=update
  masked: payload=masked
  digital: aggregator=digital
  masked_digital: aggregator=masked_digital
  cotaf: aggregator=cotaf
  baa: aggregator=baa
  obda: aggregator=obda
  qsgd: aggregator=qsgd
  topk: aggregator=topk
