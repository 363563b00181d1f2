"""Files as bytes: where they are, how they are compressed, cut and committed."""
