"""Input data: file readers, container adapters, matrices, cuts, bins and pages."""
