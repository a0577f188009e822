_target_: v2x_fl.data_tools.carla.simulator.Carla
host: 127.0.0.1
port: 2000
traffic_manager_port: 8000
timeout_s: 60 # a silent server or sensor is reported within this; loading a town must fit in it
force: false # true reloads a server that someone else seems to be using
check_version: true # false for a server built from source, which reports a commit
fleet_blueprint: vehicle.tesla.model3
camera: false # true adds an RGB camera beside each LiDAR
