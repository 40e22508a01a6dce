"""Judging discovery: generated series with known patterns, scores, and comparisons of methods."""
