"""The REST interface: routes, authentication and errors."""
