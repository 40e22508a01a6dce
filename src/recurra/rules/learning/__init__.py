"""Learn rules: `candidates` and `motifs` propose them, `scoring` and `significance` test them."""
