defaults:
  - base
  - _self_

data: null # one KITTI dataset to split, or OPV2V or V2XSet recordings to import
vehicles: null # null is 4 for a split, and for an import as many as have train and val frames
skew: 0.0 # of a split: 0 is even; at 1 vehicles differ widely in size and in classes
seed: 0

run: null # exports a run's models for OpenPCDet

importer:
  _target_: v2x_fl.data_tools.opv2v.import_opv2v
  _partial_: true
