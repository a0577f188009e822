_target_: my_solver.matched
_partial_: true # a function, which is called later
