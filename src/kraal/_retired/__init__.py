"""Released names that the product no longer uses. `kraal._moved` keeps their import paths."""
