"""How an operator describes what it computes: cases, properties, tensors and their place in memory."""
