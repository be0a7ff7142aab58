"""Tuning: times or counts the tactics of each site."""
