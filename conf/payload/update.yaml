# Each vehicle's change since the last round, scaled tensor by tensor.
_target_: v2x_fl.federated.payloads.Update
feedback: 0.8 # the share of the link's last error that is sent again
small_tensor_boost: 0.5 # a tensor's power per value goes as its size to the minus this
max_drift: 0.05 # past this the server broadcasts its own copy of the model; null never does
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
downlink_error: 0.25 # under link.downlink=digital, over the mean square of what is sent
