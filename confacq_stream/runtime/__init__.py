"""Everything that does I/O or reads a clock."""
