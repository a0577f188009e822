"""The layers' parameters, and the backends that compute with them."""
