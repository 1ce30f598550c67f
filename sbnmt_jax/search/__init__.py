"""Pure beam search, in one direction or two."""
