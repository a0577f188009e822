_target_: v2x_fl.wireless.solvers.agp.Agp
outer_steps: 20
inner_steps: 100
