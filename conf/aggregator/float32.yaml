# Whole models, uncompressed, one vehicle after another.
_target_: v2x_fl.federated.aggregators.Float32
link: ${link}
channel: ${channel}
