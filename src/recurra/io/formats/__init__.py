"""An adapter for each file format, and the registry that lists them."""
