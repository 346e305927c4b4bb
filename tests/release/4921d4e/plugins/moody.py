"""Ends as its option says."""

import os
import time
from pathlib import Path

import plain

import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
REFUSALS = ("no such tile",)

ERRORS = {
    "declines": attnbench.Unsupported("déjà vu; said the plugin"),
    "refused": RuntimeError("the library has no such tile"),
    "unwritten": NotImplementedError("later"),
    "raises": RuntimeError('a "quoted" fault, with a comma'),
    "oom": MemoryError(),
}


def prepare(case, how="right"):
    if how == "declines-early":
        raise ERRORS["declines"]
    attnbench.note(mask_path="native", detail="=1+1 ± é", warning="a warning of the plugin's")

    def run(q, k, v):
        if how in ERRORS:
            raise ERRORS[how]
        if how == "crashes":
            os._exit(3)
        if how == "hangs":
            Path(__file__).with_name("hanging").touch()
            time.sleep(600)
        return plain.attention(q, k, v) * {"wrong": 2, "nan": float("nan")}.get(how, 1)

    return run
