"""Generated data: example logs, noise, and series with known patterns."""
