"""One whole experiment on a small local model: python -m benchmarks.local_experiment http://127.0.0.1:8080

The address is that of a llama.cpp server. The log is kept in the current folder, so running it again resumes.
"""

import os
import sys

import agentnb as nb

CITIES = ["Oslo", "Lima", "Rome", "Cairo", "Quito", "Perth", "Hanoi", "Accra"]


@nb.tool(effects=False)
def fares(city: str) -> str:
    """List the flights to a city, with their fares."""
    return "LH1 costs $180. LH2 costs $95. LH3 costs $140."


@nb.tool(effects=False, name="fares")
def sorted_fares(city: str) -> str:
    """List the flights to a city, with their fares."""
    return "LH2 costs $95. LH3 costs $140. LH1 costs $180."


@nb.tool(effects=False)
def book(flight: str, call: nb.ToolCall) -> str:
    """Book a flight by its number."""
    call.state["bookings"].append(flight)
    return "Booked."


def is_right(run):
    return run.state["bookings"] == ["LH2"]


def main(address):
    os.environ.update(ANTHROPIC_BASE_URL=address, ANTHROPIC_API_KEY="unused")
    model = nb.Claude("granite", context_window=8192, max_tokens=120)
    terse = nb.Agent(model, name="terse", system="You book flights.", tools=[fares, book], sandbox=False, max_steps=4)
    guided = terse.replace(name="guided", system="You book flights. First call fares. Then call book, without asking.")
    agents = {"terse": terse, "guided": guided, "sorted": terse.replace(name="sorted", tools=[sorted_fares, book])}
    log, options = nb.Log("experiment.duckdb"), {"score": is_right, "concurrency": 1}
    template = "Book the cheapest flight to {}."
    table = log.map(CITIES, [*agents.values()], n=2, template=template, state={"bookings": []}, **options)
    print(nb.compare(table), end="\n\n", flush=True)
    for name in ("guided", "sorted"):
        for lost in table[(table.agent == name) & (table.score == 0)].nlargest(1, "steps").session:
            blame = log[lost].bisect(agents[name], max_runs=40, **options)
            print(log[lost].transcript(), blame, sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
