"""Starts the `einloom` command, which the package carries."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    os.execv(Path(_native.__file__).parent / "bin" / "einloom", ["einloom", *sys.argv[1:]])


if __name__ == "__main__":
    main()
