"""Learn rules for a target: find the shapes that precede its events, and test them on other events."""
