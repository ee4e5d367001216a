"""A trustee of pooled studies: its one file, and the aggregate shares that it gives."""
