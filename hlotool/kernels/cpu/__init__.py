"""The CPU back end. Each vector lane runs one transform, so butterflies need no shuffles."""
