"""Detection and removal of redundant design-matrix columns."""
