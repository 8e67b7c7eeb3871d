"""The retail tasks of tau2-bench, as scenarios. They are graded on the database alone."""
