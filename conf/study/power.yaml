# The detector's AP against the vehicles' power on the paper's channel, at about equal airtime.
options: rounds=10 training.steps=84 local_rounds=1
x: link.power_dbm
metric: ap:0.7
sweep:
  - link.power_dbm=-66
  - link.power_dbm=-63
  - link.power_dbm=-60
schemes: # a string is run at each point of the sweep; a list gives the scheme's own points
  ideal: [aggregator=ideal rounds=140 training.steps=6 local_rounds=0]
  masked: payload=masked payload.repeats=6 payload.step=1
  cotaf: aggregator=cotaf
  cotaf_repeated: aggregator=cotaf aggregator.repeats=4 rounds=4 training.steps=210
