"""The source of loose patterns, whose occurrences share their course but little detail."""
