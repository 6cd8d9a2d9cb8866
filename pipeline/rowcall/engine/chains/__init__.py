"""A job's side of a chain: another job's results as its input, and the rows that it skips."""
