# Shared by every command.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null # null names a folder under runs/ from the config

hydra:
  run:
    dir: .
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      ${hydra.help.app_name}: ${hydra.help.header}

      Choose from a group with group=option:

      $APP_CONFIG_GROUPS
      Set a value with key=value or group.key=value:

      $CONFIG
