"""The objective of Li, Yu and Koudas, "Data Acquisition for Improving Model Confidence"."""

from confacq_stream.policies.base import Policy


class Confidence(Policy):
    basis = "its gain"
