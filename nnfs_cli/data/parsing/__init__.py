"""Parse cells as numbers, dates, durations and labels."""
