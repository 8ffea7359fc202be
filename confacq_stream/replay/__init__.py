"""`confacq replay`: a log or a topic through the daemon's engine."""
