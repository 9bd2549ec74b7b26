#!/usr/bin/env python3
"""A wheel's `tw` command. The program itself lies in the package, where it finds the library."""

import importlib.util
import os
import sys
from pathlib import Path

package = importlib.util.find_spec("tilewright")
if package is None or package.origin is None:
    sys.exit("tw: the package tilewright is not installed")
os.execv(Path(package.origin).parent / "bin" / "tw", sys.argv)
