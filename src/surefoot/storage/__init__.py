"""A versioned file format that holds numbers, and never code."""

from surefoot.storage.files import load, save

__all__ = ["load", "save"]
