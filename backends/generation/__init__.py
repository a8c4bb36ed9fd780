"""Text generation over one of several engines, for Triton and for DJL Serving alike."""
