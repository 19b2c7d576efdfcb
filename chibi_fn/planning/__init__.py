"""From the user's options and data to a model and its sampler, with a reason for each default."""
