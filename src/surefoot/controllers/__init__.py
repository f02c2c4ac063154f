"""Sampled controllers, and the references that they follow."""
