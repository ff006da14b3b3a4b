"""Selects each campaign's users, one shard of the profiles at a time. `planning` runs the passes in order.

Two terms are used throughout:

- A **campaign index** is the position of a campaign in the list of `AudienceRequest`s that is being built.
- A user's **utility** for a campaign is what its objective ranks by: the probability of converting, the expected
  revenue or the uplift.
"""
