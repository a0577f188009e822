# The uplink of aggregator=digital, with the mask, step and downlink of payload=masked.
_target_: v2x_fl.federated.aggregators.MaskedDigital
link: ${link}
channel: ${channel}
relative_error: 0.1 # each vehicle's quantisation error, over the tensor's mean square change
modulo: false # true uses the modulo code for a tensor where it pays
share: 0.2 # of the trained values, rounded up to whole top-level modules
step: 1.0 # the server's, on the mean change, in the first round; it goes to 1 in the last
downlink_error: 0.1 # of the broadcast, over the mean square of the change
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
