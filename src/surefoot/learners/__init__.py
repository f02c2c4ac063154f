"""Regression with bounds."""
