def near(b, h, i, j):
    return abs(i - j) < 3
