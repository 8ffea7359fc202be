"""Measure and correct the skew of what was bought."""
