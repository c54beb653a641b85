"""`python -m inspector` is the command `onnx-inspector`."""

import sys

from inspector._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
