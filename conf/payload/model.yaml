# The paper's: the whole model, with one scale.
_target_: v2x_fl.federated.payloads.WholeModel
