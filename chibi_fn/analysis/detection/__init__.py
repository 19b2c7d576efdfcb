"""Whether the data show a source at all, and how bright one could be if they do not."""
