"""From scored objects to a result for each patient, with no Trainer and no files."""
