"""A model as one HTML page: `summary` computes, `plots` draws, and `page` fills the templates."""
