"""The Triton backend: the whole time loop of a layer in one launch."""
