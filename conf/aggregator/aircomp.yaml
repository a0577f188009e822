_target_: v2x_fl.federated.aggregators.AirComp
link: ${link}
channel: ${channel}
solver: ${solver}
payload: ${payload}
