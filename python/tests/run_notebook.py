"""Runs the notebook in a real kernel, in the working folder, and prints its outputs."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

notebook = nbformat.read(Path(__file__).parent.parent / "quickstart.ipynb", as_version=4)
NotebookClient(notebook, timeout=900).execute()
for cell in notebook.cells:
    for output in cell.get("outputs", []):
        print(output.get("text") or output["data"]["text/plain"])
