"""`sbnmt decode`, from a checkout. See `python decode.py --help`."""

import sys

from sbnmt_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["decode", *sys.argv[1:]]))
