"""The reference worker: it makes the inputs, computes the float64 answer, and judges."""
