"""Run the ```python blocks of the README and the docs, or of the pages named as arguments.

Each page runs from top to bottom in its own process and in an empty folder.
"""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def script(page):
    """The page's code, on its own lines, so that a traceback gives the page's line numbers."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n"))
        code += textwrap.dedent(block[2])
    return code


def passes(page):
    # With -c, as in a notebook, a process pool's workers do not run the page a second time.
    command = f"exec(compile({script(page)!r}, {str(page)!r}, 'exec'))"
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            [sys.executable, "-c", command],
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "Agg"},
            capture_output=True,
            text=True,
        )
    report = f"FAILED {page.name}\n{run.stderr}" if run.returncode else f"ok     {page.name}"
    print(report, flush=True)
    return run.returncode == 0


def main(names):
    pages = [Path(name).resolve() for name in names]
    pages = pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    pages = [page for page in pages if script(page)]
    if not pages:
        sys.exit("No ```python block was found.")
    with ThreadPoolExecutor(2) as pool:
        failures = list(pool.map(passes, pages)).count(False)
    if failures:
        sys.exit(f"{failures} of {len(pages)} pages failed.")


if __name__ == "__main__":
    main(sys.argv[1:])
