"""Files, graphs, errors, findings and edit records as plain data."""
