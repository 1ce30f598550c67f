"""`sbnmt train`, from a checkout. See `python train.py --help`."""

import sys

from sbnmt_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
