"""Distances between windows: the distance profile and the matrix profile."""
