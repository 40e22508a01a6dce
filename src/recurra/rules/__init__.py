"""Predictive rules: an antecedent shape that predicts a consequent shape within a lag."""
