"""`python -m surefoot`."""

import sys

from surefoot.cli import launch

sys.exit(launch())
