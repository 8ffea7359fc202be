"""Selection from a pool that is all there at once."""
