"""Layout, SVG, plots and HTML: one renderer for notebook, command line and report."""
