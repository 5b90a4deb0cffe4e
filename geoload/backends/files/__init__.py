"""The backend that decodes a layer's source files into the cache."""
