"""Jobs: sampling runs, fitting ensembles and simulating, with their progress and checkpoints."""
