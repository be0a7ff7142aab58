"""Before and after: one model of the findings, shown as text, Markdown, JSON or HTML."""
