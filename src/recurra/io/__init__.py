"""Reading files and containers into the data model, and writing results."""
