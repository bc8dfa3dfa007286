"""Prints the table of times in docs/sharing.md."""

import hashlib
import os
import timeit

import numpy as np
import pandas as pd
import polars as pl

from agentnb.sharing import offer_variable


class DigestsOnly:
    def put(self, data):
        return hashlib.sha256(data).hexdigest()


def milliseconds(function, *arguments):
    return f"{min(timeit.repeat(lambda: function(*arguments), number=1, repeat=3)) * 1000:,.0f} ms"


def main():
    os.environ["ANTHROPIC_API_KEY"] = "sk-ant-dummy-for-the-benchmark"
    random = np.random.default_rng(0).random
    values = {
        "array, 100 MB": lambda: random(12_500_000),
        "pandas, 10 columns, 100 MB": lambda: pd.DataFrame(random((1_250_000, 10))),
        "pandas, 5,000 columns, 100 MB": lambda: pd.DataFrame(random((2500, 5000))),
        "pandas, 10 million rows, 160 MB": lambda: pd.DataFrame(random((10_000_000, 2))),
        "pandas, 5 million strings": lambda: pd.Series(np.arange(5_000_000)).astype(str),
        "polars, 10 columns, 100 MB": lambda: pl.DataFrame(random((1_250_000, 10))),
        "list of 100,000 nested dicts": lambda: [{"id": n, "name": str(n), "tags": [n]} for n in range(100_000)],
    }
    print("| Value | Fingerprint | Packing |\n|---|---|---|")
    for label, make in values.items():
        value = make()
        offer = offer_variable("value", value)
        print(
            f"| {label} | {milliseconds(offer_variable, 'value', value)} | {milliseconds(offer.store, DigestsOnly())} |"
        )


if __name__ == "__main__":
    main()
