# Whole models, uncompressed, over a digital array at its Shannon rate.
_target_: v2x_fl.federated.aggregators.Float32
link: ${link}
channel: ${channel}
