"""Closed-loop runs, Monte Carlo studies and their statistics."""
