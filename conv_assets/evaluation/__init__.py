"""How good the models are: metrics, the choice of served model, checks, and the paper's experiments."""
