_target_: my_aggregator.Groups
groups: 2
inner:
  _target_: v2x_fl.federated.aggregators.AirComp
  # Each reference makes that group's options count.
  link: ${link}
  channel: ${channel}
  solver: ${solver}
  payload: ${payload}
