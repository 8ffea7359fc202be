"""The confidence measure: radii, CIP and the influence table."""
