"""The six measures, between pairs, many sequences, or the windows of a series."""
