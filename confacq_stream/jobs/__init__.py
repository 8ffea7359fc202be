"""One-off jobs, one file each."""
