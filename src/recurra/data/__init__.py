"""The data model: recordings, their clocks, and the regular series that methods search. No I/O."""
