# The detector's AP against airtime, in vehicles that move. Every vehicle takes 840 steps.
options: experiment=street local_rounds=1
x: airtime_s
metric: null # the task's first score
sweep:
  - rounds=5 training.steps=168
  - rounds=10 training.steps=84
schemes: # a string is run at each point of the sweep; a list gives the scheme's own points
  ideal: [aggregator=ideal rounds=140 training.steps=6 local_rounds=0]
  alone: [aggregator=none rounds=140 training.steps=6 local_rounds=0]
  masked: payload=masked
  masked_digital: [aggregator=masked_digital aggregator.step=1.5 rounds=5 training.steps=168]
  # The published schemes, near the least airtime at which COTAF has equal AP.
  cotaf:
    - aggregator=cotaf rounds=3 training.steps=280
    - aggregator=cotaf rounds=4 training.steps=210
    - aggregator=cotaf rounds=6 training.steps=140
  baa: [aggregator=baa rounds=4 training.steps=210]
  obda: [aggregator=obda rounds=4 training.steps=210]
  qsgd: [aggregator=qsgd aggregator.levels=28 rounds=4 training.steps=210]
  topk:
    - aggregator=topk aggregator.share=0.3 aggregator.value_bits=1 rounds=4 training.steps=210
