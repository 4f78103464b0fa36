"""`python -m bayesreg`."""

import sys

from bayesreg._cli import main

if __name__ == "__main__":
    sys.exit(main())
