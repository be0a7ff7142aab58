"""StableHLO modules as data-flow graphs, with what each op means."""
