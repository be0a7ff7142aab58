"""Keys made of named parts, and the folder that stores bytes under them."""
