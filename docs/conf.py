"""Sphinx's settings, for `scripts/dev.py docs`."""

project = "pixfeed"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "pixfeed"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": "tuple, Mapping, BaseException"}
autodoc_typehints = "none"  # most name private aliases, and each docstring says what it takes
autodoc_inherit_docstrings = False
