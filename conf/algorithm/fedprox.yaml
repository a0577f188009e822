# Each vehicle descends its loss plus μ/2 ‖w − w₀‖², w₀ being the model that it received.
_target_: v2x_fl.federated.algorithms.FedProx
mu: 0.01
