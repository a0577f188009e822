# The largest values and their places, with memory, one vehicle after another.
_target_: v2x_fl.federated.aggregators.TopK
link: ${link}
channel: ${channel}
share: 0.1 # of the values, that a vehicle sends
downlink_share: null # of the server; null is the senders' shares together, up to a half
downlink_error: null # if given, the server broadcasts every value instead, as under qsgd
value_bits: 2 # with the sign
step: 1.0 # the server's, on the mean change, in the first round; it goes to 1 in the last
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
