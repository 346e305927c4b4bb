"""What is computed: the case, its properties, tensors, masks and features. It needs the standard library alone."""
