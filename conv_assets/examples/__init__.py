"""Example input: a simulated ad network and two public data sets. An example only writes raw input."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from conv_assets.examples import complete_journey, online_retail
from conv_assets.examples.install import install
from conv_assets.examples.network import SIZES, Network, Simulation
from conv_assets.examples.network.reach import Lists
from conv_assets.project.basics.errors import InputError

__all__ = ["NAMES", "SIZES", "Network", "Simulation", "write_example", "write_network"]

NAMES = ("simulated", "online-retail", "complete-journey")


def write_example(
    name: str, data: Path, *, source: Path | None = None, size: str = "demo", seed: int = 0
) -> str:
    """Write an example's input and settings into a data folder, and return its description and credit.

    Args:
        name: One of `NAMES`.
        data: The data folder. An earlier example in it is replaced, but nothing of the user's.
        source: For "online-retail" only: the downloaded spreadsheet, or its rows as CSV or Parquet.
        size: For "simulated" only: a key of `SIZES`.
        seed: For "simulated" only.

    Raises:
        InputError: An argument does not fit the example, or the folder holds the user's own input.
    """
    if name not in NAMES:
        raise InputError(f"There is no example called {name!r}. Choose from {', '.join(NAMES)}.")
    if source is not None and name != "online-retail":
        raise InputError(f"Only the online-retail example reads --source, and this is {name}.")
    if name == "simulated":
        if size not in SIZES:
            raise InputError(f"There is no size called {size!r}. Choose from {', '.join(SIZES)}.")
        if seed < 0:
            raise InputError(f"The seed must be 0 or more, not {seed}.")
        return write_network(replace(SIZES[size], seed=seed), data)
    if (size, seed) != ("demo", 0):
        raise InputError(f"Only the simulated example has a size and a seed, and this is {name}.")
    if name == "complete-journey":
        install(data, complete_journey.LABEL, complete_journey.write, complete_journey.SETTINGS)
        return complete_journey.LABEL
    if source is None:
        raise InputError(
            "The online-retail example needs --source FILE: the Online Retail spreadsheet from "
            "https://archive.ics.uci.edu/dataset/352/online+retail, or its rows as CSV or Parquet."
        )
    install(data, online_retail.LABEL, partial(online_retail.write, source), online_retail.SETTINGS)
    return online_retail.LABEL


def write_network(network: Network, data: Path, lists: Lists | None = None) -> str:
    """Write the simulated example with any parameters into a data folder, and return its description.

    `Simulation(network, lists)` knows the truth behind it. The description leaves out the weeks, so that more of
    them continue the same example, with its history and its ledgers.
    """
    label = (
        f"Simulated data: an ad network of {network.users:,} invented users and {network.campaigns:,} "
        f"campaigns (seed {network.seed})."
    )
    install(data, label, Simulation(network, lists).write)
    return label
