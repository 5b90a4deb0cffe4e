"""The data model that every stage shares: grids, scenes, layers, windows and regions."""
