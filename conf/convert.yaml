defaults:
  - base
  - _self_
  - dataset: auto

data: null # a KITTI dataset to split, or one in another layout to import
vehicles: null # null is 4 for a KITTI dataset. Any other keeps the vehicles that it has
skew: 0.0 # of a split: 0 is even; at 1 vehicles differ widely in size and in classes
seed: 0
classes: null # of an import: new names for classes, such as '{Vehicle:Car,Bus:Truck}'

run: null # exports a run for OpenPCDet, with its own data unless `data` names other

importer:
  _target_: v2x_fl.data_tools.importers.convert.convert_dataset
  _partial_: true
