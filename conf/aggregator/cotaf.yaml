# Changes at one scale, channel inversion and an unbiased receiver.
_target_: v2x_fl.federated.aggregators.Cotaf
link: ${link}
channel: ${channel}
solver: ${solver}
repeats: 1 # times that each value is sent
downlink_error: 0.1 # of the broadcast, over the mean square of the change
step: 1.0 # the server's, on the mean change, in the first round; it goes to 1 in the last
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
