"""Tables in: adapters, matrices, cuts, bins and pages."""
