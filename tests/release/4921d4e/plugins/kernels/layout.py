def swapped(x):
    return x.swapaxes(1, 2)
