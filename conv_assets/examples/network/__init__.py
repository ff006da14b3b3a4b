"""A seeded, simulated ad network whose true probabilities are known."""

from conv_assets.examples.network.ads import CONJUNCTION
from conv_assets.examples.network.logs import LEAK_PATH
from conv_assets.examples.network.parameters import SIZES, Network
from conv_assets.examples.network.simulation import Simulation

__all__ = ["CONJUNCTION", "LEAK_PATH", "SIZES", "Network", "Simulation"]
