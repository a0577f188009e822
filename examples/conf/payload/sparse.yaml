_target_: my_payload.Sparse
share: 0.25
