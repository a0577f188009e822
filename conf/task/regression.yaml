# The paper's linear regression. It draws its own samples.
_target_: v2x_fl.tasks.regression.Regression
vehicles: 10
samples: 100 # of each vehicle
dimensions: 10
steps: 1 # of full-batch gradient descent, each round
learning_rate: null # null is the step size of the loss bound
seed: ${seed}
