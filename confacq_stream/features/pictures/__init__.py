"""Images: what a cell may hold, how it is decoded, and the small copies that people are shown."""
