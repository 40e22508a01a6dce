"""Values as symbols, and the words that repeat among them."""
