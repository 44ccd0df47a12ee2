"""Spark, over Spark Connect.

`engine_type`, `dialect`, `access`, `patterns`, `receipts` and `removal` load without its client.
"""
