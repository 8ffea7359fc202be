"""Tables on disk and messages on the wire."""
