"""The objective of Li, Yu and Koudas, "Data Acquisition for Improving Model Confidence"."""

from confacq_stream.policies.by_influence import ByInfluence


class Confidence(ByInfluence):
    basis = "its gain"
