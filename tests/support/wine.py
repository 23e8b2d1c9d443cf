"""Tells Wine from Windows, for the tests of what Wine lacks."""

import ctypes
import sys

WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
