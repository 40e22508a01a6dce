"""Compiled building blocks on plain arrays: intervals, time maps, distances, profiles and symbols."""
