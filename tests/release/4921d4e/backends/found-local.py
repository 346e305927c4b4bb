from _shared import attention as run

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
