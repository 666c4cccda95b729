"""The cluster engine. Only `gcs.load_ray` may be the first to import Ray."""
