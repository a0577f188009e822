_target_: v2x_fl.tasks.detection.task.Detection
model: ${model}
training: ${training}
init: ${init}
region: ${region}
dataset: ${dataset}
check_data: ${check_data}
