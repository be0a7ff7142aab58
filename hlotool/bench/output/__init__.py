"""Results as tables, JSON, a page or a chart."""
