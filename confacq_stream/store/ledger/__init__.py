"""The SQLite file that records every purchase and label."""
