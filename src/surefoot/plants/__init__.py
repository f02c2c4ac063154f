"""Dynamics: nominal models, and the true systems around them."""
