"""The papers' studies, written with the public API alone."""
