"""`TileSet`, and the operations that open, export and verify one."""
