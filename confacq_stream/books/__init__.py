"""Purchases, answers, spend and stored settings, for a pool and a stream alike."""
