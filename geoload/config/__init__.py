"""The model of a config, its schema, its YAML loader and the product presets."""
