"""CrossMatch: similar subsequences under time warping."""
