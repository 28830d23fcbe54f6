"""The store that replicas share: Redis or Valkey, standalone, behind Sentinel or as a cluster."""
