from spacing import STEP


def every_other(b, h, i, j):
    return (j <= i) & ((i - j) % STEP == 0)


def by_head(b, h, i, j):
    return j <= i + h


def by_batch(b, h, i, j):
    return (j >= b) | (i == j)
