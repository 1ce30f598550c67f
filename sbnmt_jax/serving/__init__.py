"""A model over HTTP, with LibreTranslate's API and a page to try it."""
