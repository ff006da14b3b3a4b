# For `dagster dev` and `dg dev` in this folder. `conv-assets ui` keeps its own in the data folder.
telemetry:
  enabled: false
