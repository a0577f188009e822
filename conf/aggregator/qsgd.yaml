# Unbiased rounding and an entropy code, one vehicle after another.
_target_: v2x_fl.federated.aggregators.Qsgd
link: ${link}
channel: ${channel}
levels: 16 # between 0 and a bucket's norm
bucket: 512 # values that share a norm
downlink_error: 0.1 # of the broadcast, over the mean square of the change
step: 1.0 # the server's, on the mean change, in the first round; it goes to 1 in the last
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
