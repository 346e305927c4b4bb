"""Reading a kernel's dropout mask without knowing its generator, and testing that the mask is random."""
