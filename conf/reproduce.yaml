# The pipeline's options shape the two runs behind figures 6 and 7.
defaults:
  - pipeline
  - _self_

figure: all # or 2 to 7, or a list
effort: 1.0 # scales the draws and rounds of figures 2 to 5; under 1, SDR's steps too
