"""The part of an installer that runs on the user's machine, in the Python that the installer brings."""
