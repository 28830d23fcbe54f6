"""Whether the cache pays and whether it is right: metrics, audits and log replay."""
