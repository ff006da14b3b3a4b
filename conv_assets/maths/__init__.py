"""Arrays in, arrays out: losses, solvers and tuning. Nothing here knows of files or Dagster."""
