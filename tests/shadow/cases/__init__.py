"""Programs with state, each with its files and the right diagnosis. The labels are model-labelled."""
