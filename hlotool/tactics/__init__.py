"""The record of which tactic each site takes, and the file that users keep it in."""
