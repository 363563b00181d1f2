"""Which rows are equal (``keys``), their order (``ranking``) and their hashes (``hashing``)."""
