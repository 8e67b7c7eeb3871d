"""HTML that the console and the report share."""
