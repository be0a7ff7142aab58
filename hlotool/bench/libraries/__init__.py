"""Programs built on other people's libraries. Each `on_` module imports its library, so it is imported only to run."""
