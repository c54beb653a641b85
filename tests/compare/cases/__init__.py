"""Export faults with known answers. The labels are model-labelled, and each was checked by running both sides."""
