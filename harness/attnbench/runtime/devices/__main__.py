"""For `make`: print the kind of device that `[GPU]` selects, or refuse it."""

import sys

from attnbench.errors import InputError
from attnbench.runtime.devices import find_device

try:
    print(find_device(gpu=sys.argv[1] if sys.argv[1:] and sys.argv[1] else None).kind)
except InputError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
