"""The run folder: its files, lock, identity, settings and provenance, and SLURM."""
