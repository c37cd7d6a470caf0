"""`python -m mirror_spider`."""

import os
import sys

if __name__ == "__main__":
    # Python puts the working folder first in its search for modules, and that folder may have come from somebody else.
    package_home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if not sys.flags.safe_path and sys.path[0] != package_home:
        del sys.path[0]

    from mirror_spider.cli.app import main

    main()
