"""From seed sets to stored models: how users and campaigns are represented, fitted and scored.

In reading order:

- `encoder`, `campaigns` and `pairing` turn profiles and campaigns' words into the columns that `columns` lists.
- `pooled_fit` learns from the `corpus` what campaigns share. `pooled` reads that back, and `against_pool` fits one
  campaign against it.
- `kind` says what a kind of model provides. `local_model`, `pooled_models` and `learner` are the kinds, and
  `registry` finds them by name.
- `scoring` applies a stored model to users, and `weights` writes a linear one out as a table.
"""
