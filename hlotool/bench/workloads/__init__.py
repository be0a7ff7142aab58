"""The programs that are measured, and the groups that they form."""
