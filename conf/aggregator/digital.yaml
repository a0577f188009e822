# Changes, dithered and entropy-coded, one vehicle after another.
_target_: v2x_fl.federated.aggregators.Digital
link: ${link}
channel: ${channel}
relative_error: 0.04 # each vehicle's quantisation error, over the tensor's mean square change
modulo: true # use the modulo code for a tensor where it pays
max_drift: 0.05 # after missed rounds; see payload=update
patience: 4 # after missed rounds; see payload=update
