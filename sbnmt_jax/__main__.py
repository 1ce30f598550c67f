import sys

from sbnmt_jax.cli import main

sys.exit(main())
