"""The JupyterLab front."""
