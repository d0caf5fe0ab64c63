"""Plain-text accounts of a layer, or of one op."""
