"""Finds rigid poses from photographs: many guesses at once, refined by Gauss-Newton and pruned.

Within this package an object is centred and lengths are in its radius, so nothing has a unit.
"""
