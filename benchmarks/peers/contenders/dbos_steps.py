from dbos import DBOS, SetWorkflowID

from benchmarks.peers.contenders.bare_sdk import ask, loop
from benchmarks.peers.job import read_page

ask_step, read_step = DBOS.step()(ask), DBOS.step()(read_page)


@DBOS.workflow()
def workflow(prompt):
    return loop(prompt, ask_step, read_step)


class Contender:
    def __init__(self, folder):
        database = f"sqlite:///{folder / 'dbos.sqlite'}"
        DBOS(config={"name": "bench", "system_database_url": database, "enable_otlp": False, "log_level": "ERROR"})
        DBOS.launch()
        self.forks = []

    def run(self, prompt):
        with SetWorkflowID(prompt):
            workflow(prompt)

    def wake(self, prompt):
        DBOS.retrieve_workflow(prompt).get_result()  # the launch has begun its recovery

    def fork(self, prompt, steps):
        self.forks.append(DBOS.fork_workflow(prompt, 2 * steps - 1))

    def close(self):
        for fork in self.forks:  # or the next process would run it
            DBOS.cancel_workflow(fork.workflow_id)
        DBOS.destroy()
