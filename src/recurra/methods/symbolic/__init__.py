"""The symbolic methods `enumeration` and `sequitur`: discretise the series, then rank repeated words."""
