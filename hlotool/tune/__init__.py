"""Times or counts tactics, and keeps the choices in a tactic file."""
