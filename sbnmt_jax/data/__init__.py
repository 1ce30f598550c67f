"""From text files to packed, fixed-shape batches."""
