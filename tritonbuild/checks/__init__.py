"""Static checks of whether a model repository will load. They read its files and never run its code."""
