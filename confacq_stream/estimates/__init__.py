"""How far a model can be trusted: the statistics, with no engine and no I/O."""
