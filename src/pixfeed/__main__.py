"""`python -m pixfeed`."""

from pixfeed.cli import main

main()
