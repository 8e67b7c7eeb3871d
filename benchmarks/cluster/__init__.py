"""Trials of a cluster on one machine: real servers and processes, under a scripted model."""
