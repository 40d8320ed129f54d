"""The job that turns photographs into a result for each patient."""
