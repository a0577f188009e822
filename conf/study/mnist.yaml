# Test error against transmit power, on the paper's link.
options: task=mnist task.vehicles=4 task.samples=50 task.test_samples=500 rounds=30
x: link.power_dbm
metric: null
sweep:
  - link.power_dbm=-70
  - link.power_dbm=-60
  - link.power_dbm=-50
schemes: # a string is run at each point of the sweep; a list gives the scheme's own points
  ideal: [aggregator=ideal]
  update: payload=update
  cotaf: aggregator=cotaf
