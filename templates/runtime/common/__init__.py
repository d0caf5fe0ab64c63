"""For layers in every array library."""
