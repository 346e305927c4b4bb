from .kernel import run

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
