_target_: v2x_fl.wireless.solvers.pam.Pam
outer_steps: 20
inner_steps: 200
penalty: 0.1 # ρ, with powers in watts
