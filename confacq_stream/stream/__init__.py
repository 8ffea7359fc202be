"""The engine: samples and labels in, purchases out."""
