"""Each kit wires a group of tools to a desk. The heavy parts of a tool are imported when it is called."""
