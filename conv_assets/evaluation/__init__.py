"""How good each campaign's models are.

`campaign` measures every model's AUC, chooses the one to serve and calibrates them. `evidence` adds the served model's
lift and the review of leaks, and `checks` judges that evidence. `held_out` keeps scores for the next run to beat.
"""
