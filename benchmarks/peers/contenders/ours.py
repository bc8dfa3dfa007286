import agentnb as nb
from benchmarks.peers.job import read_page

AGENT = nb.Agent(tools=[read_page], max_steps=None, budget=None)


class Contender:
    def __init__(self, folder):
        self.log = nb.Log(folder / "log.duckdb")

    def run(self, prompt):
        self.session(prompt).run(prompt, AGENT)

    def wake(self, prompt):
        self.session(prompt).wake(AGENT)

    def fork(self, prompt, steps):
        self.session(prompt).fork(-3)  # just before the last step

    def close(self):
        self.log.close()

    def session(self, prompt):
        return self.log.session(prompt.split()[1])
