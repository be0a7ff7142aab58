"""The top of the driver: builds one program through the cache, a tactic file, tuning or counts."""
