"""The joint fit at 10, 100 and 1,000 campaigns of 2,000 rows each: time per stored value, and memory."""

from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks._measure import alone, timed
from benchmarks._profiles import FEATURES, metadata, seed_set
from conv_assets.maths.design import Design
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import Prior
from conv_assets.maths.solvers import fit_l2
from conv_assets.project.engine import Threads
from conv_assets.training.campaigns import METADATA_RANK


def _fit(campaigns: int, rows: int) -> dict[str, Any]:
    words = metadata(campaigns)
    left, strengths, _ = np.linalg.svd(words - words.mean(axis=0), full_matrices=False)
    variances = {"shared": 0.01, "interaction": 0.002, "own": 0.01}
    prior = Prior.of(FEATURES, (left * strengths)[:, :METADATA_RANK], filtered=np.arange(3000), **variances)
    design = Design.loaded(partial(seed_set, rows), [rows] * campaigns, Threads())
    with threadpool_limits(1):
        repeats = max(1, 200 // campaigns)  # the first of several loads the compiled kernels
        times = [
            timed(lambda: fit_l2(Objective(design, prior, np.ones(campaigns * rows))).loss)[1]
            for _ in range(repeats)
        ]
    seconds, values = float(np.median(times)), sum(len(piece.values) for piece in design.pieces)
    return {
        "stored_values": values,
        "seconds": round(seconds, 3),
        "ns_per_value": round(1e9 * seconds / values, 1),
    }


def main(rows_per_campaign: int = 2000, largest: int = 1000) -> dict[str, Any]:
    sizes = {size: alone(_fit, size, rows_per_campaign) for size in (10, 100, 1000) if size <= largest}
    costs = [each["ns_per_value"] for each in sizes.values()]
    return {"campaigns": sizes, "ratio": max(costs) / min(costs)}
