"""Losses, solvers, tuning and statistics: arrays in, arrays out. Nothing here knows of data files or Dagster.

For a user's features x and a campaign c with metadata z_c, the linear models score b_c + x·w_c:

    local          w_c = β_c, from the campaign's rows alone
    merge          w_c = β
    interaction    w_c = β + D z_c
    global+local   w_c = β + D z_c + β_c

The last three are the *pooled* models. β holds the *shared* weights, D the *interaction* weights and β_c the
campaign's *own* weights. β and D together are the *global part*.

Start with `local.fit_local` and `pooled.Pool.fit`. `folds` says which rows each fit sees. A pooled fit lays out its
rows (`design`), defines a loss on them (`prior`, `objective`, `family`), chooses the penalties (`tuning`) and
minimises it (`solvers`).
"""
