"""What the jobs with one call for each sample share."""
