"""The job that trains the cell finder."""
