"""Changes the cells of an existing workbook by patching its XML. `editor.py` has the steps in order."""
