"""Turns ad events and profiles into each campaign's seed set: labelled examples of converters and non-converters.

Start at `stage`, which builds the seed sets, and `seed_set`, which reads them. `cutoffs` says who becomes an example
on which day, and `first_exposure` does the same by the paper's rule. `likeness` compares users with a campaign's
earlier converters. `delays` measures how long conversions take.
"""
