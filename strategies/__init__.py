"""Flower Strategies. They work in any Flower app whose clients reply with their weights."""

from strategies.autofed import AutoFedStyle
from strategies.baselines import FedRS, ResumableFedAvgM
from strategies.fedcor import FedCor
from strategies.fedmac import FedMAC
from strategies.msa import MSA

__all__ = ["MSA", "AutoFedStyle", "FedCor", "FedMAC", "FedRS", "ResumableFedAvgM"]
