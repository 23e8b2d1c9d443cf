"""Builds the installers and the files that go with a release."""
