"""`python -m benchmarks._observed MODULE ...` runs a module, and then prints its peak memory and its time in Dagster.

That time is sampled: a moment is Dagster's when, of the main thread's frames in Dagster and in conv-assets, the
innermost is Dagster's. The memory of worker processes is sampled too, twice a second, and counts towards the peak.
"""

import json
import runpy
import sys
import threading
import time
import traceback
from collections import Counter

from benchmarks._measure import family_gb, peak_gb


def _sample(seconds: Counter[str]) -> None:
    while True:
        start = time.perf_counter()
        time.sleep(0.05)
        frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
        packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
        owner = next((name for name in packages if name in ("dagster", "conv_assets")), "")
        seconds[owner] += time.perf_counter() - start


def _weigh(weights: list[float]) -> None:
    while sys.platform == "linux":
        weights.append(family_gb())
        time.sleep(0.5)


if __name__ == "__main__":
    spent, weights = Counter[str](), list[float]()
    threading.Thread(target=_weigh, args=[weights], daemon=True).start()
    threading.Thread(target=_sample, args=[spent], daemon=True).start()
    try:
        runpy.run_module(sys.argv.pop(1), run_name="__main__")
    finally:
        print(
            json.dumps(
                {
                    "peak_gb": round(max([peak_gb(), *weights]), 2),
                    "dagster_seconds": round(spent["dagster"], 1),
                }
            )
        )
