"""The database: the only state that replicas share."""
