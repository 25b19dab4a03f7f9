"""The site's configuration. The tutorials live in notebooks/, and are run at each build."""

import os
from importlib.metadata import version as installed

project = "ltsurv"
author = "The ltsurv developers"
copyright = "2027, the ltsurv developers"
release = installed("ltsurv")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates", "**/.ipynb_checkpoints"]
default_role = "py:obj"
smartquotes = False  # Docstrings quote the values of options, which readers copy.

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = os.environ.get("NOTEBOOKS", "force")
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"  # Progress bars appear on a slow machine.

autodoc_typehints = "none"
# Some file systems cannot tell ltsurv.Fit.html from ltsurv.fit.html.
autosummary_filename_map = {"ltsurv.Fit": "ltsurv.Fit-class"}
napoleon_use_param = False  # Parameters that share a description stay on one line.
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "pydata_sphinx_theme"
html_title = "ltsurv"
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["layout.css"]
html_sidebars = {"start": []}
html_theme_options = {"header_links_before_dropdown": 6}
