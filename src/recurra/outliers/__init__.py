"""The model of healthy occurrences, and calibrated p-values. It serves `detect_anomalies` and `trend`."""
