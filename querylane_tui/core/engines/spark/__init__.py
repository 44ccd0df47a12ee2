"""Spark, over Spark Connect. `dialect`, `access`, `patterns`, `receipts` and `removal` load without its client."""
