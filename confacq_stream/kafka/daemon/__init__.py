"""`confacq run`: the one process that owns the budget."""
