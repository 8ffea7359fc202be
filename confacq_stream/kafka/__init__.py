"""Talking to the brokers."""
