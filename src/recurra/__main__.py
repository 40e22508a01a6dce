"""`python -m recurra` is the `recurra` command."""

import sys

from recurra.cli import main

if __name__ == "__main__":
    sys.exit(main())
