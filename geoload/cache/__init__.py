"""The private disk cache: packs of decoded tiles, pages of remote shards, small results, leases and eviction."""
