"""Text generation with a choice of engines, shared by Triton and DJL Serving."""
