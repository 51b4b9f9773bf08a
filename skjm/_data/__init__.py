"""One row per subject: the visits column, the outcome array and their checks."""
