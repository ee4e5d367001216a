"""The query and answer models: one module for each route."""
