"""Plots and the HTML page, from the files of a run folder."""
