# Signs as 4-QAM, and a majority vote in the air.
_target_: v2x_fl.federated.aggregators.Obda
link: ${link}
channel: ${channel}
solver: ${solver}
cutoff: 0.02 # silent where the channel's power is under this share of its mean
vote_size: 1.4 # over the mean size of the senders' changes
repeats: 1 # times that each value is sent
step: 1.0 # the server's, on the mean change, in the first round; it goes to 1 in the last
patience: 4 # the most rounds' worth of change that a returning vehicle sends; null is all
