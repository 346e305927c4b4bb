from plain import attention as run

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
EMULATED_ON = ("cpu",)
