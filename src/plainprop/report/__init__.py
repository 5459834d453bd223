"""A model as one HTML page: `page` fills the templates, which call `plots` and `sentences`."""
