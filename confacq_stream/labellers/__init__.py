"""Whatever answers requests: a sheet, or Label Studio."""
