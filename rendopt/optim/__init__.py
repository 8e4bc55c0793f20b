"""The optimisation loop, Adam, its schedule and preconditioners. It knows no scene."""
