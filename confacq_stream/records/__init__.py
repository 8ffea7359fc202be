"""Plain data that passes between the parts, and the form in which it is stored."""
