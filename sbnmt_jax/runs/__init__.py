"""A run: a recipe's stages, carried out in a workdir."""
