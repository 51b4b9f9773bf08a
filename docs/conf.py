"""Sphinx settings for the manual."""

import skjm

project = "skjm"
release = skjm.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary", "sphinx_gallery.gen_gallery"]
html_theme = "pydata_sphinx_theme"
html_show_copyright = False
html_theme_options = {"header_links_before_dropdown": 6}
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
templates_path = ["_templates"]
exclude_patterns = ["_build"]
numpydoc_show_class_members = False
autodoc_typehints = "none"
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "download_all_examples": False,
    "abort_on_example_error": True,
}
