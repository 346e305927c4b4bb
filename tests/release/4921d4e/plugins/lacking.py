"""Its library is only in site/."""

from packaged.kernel import run

FRAMEWORK = "numpy"
LAYOUT = "BHSD"
INSTALL = "put site/ on its path"
