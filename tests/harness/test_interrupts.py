import random
import sys
import time

import pytest

from agentnb.support.interrupts import Job, run_all


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # some fall in destructors
def test_a_job_that_is_interrupted_as_it_starts_others_stops_with_all_of_them():
    def fan_out():
        while True:
            children[:] = [Job(lambda: None) for _ in range(4)]
            run_all(children, grace=30)

    rng, children, interval = random.Random(0), [], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(300):
            (job := Job(fan_out)).start()
            time.sleep(rng.uniform(0, 0.001))
            job.interrupt()
            assert job.wait(10) and isinstance(job.error, KeyboardInterrupt)
            assert all(child.is_done for child in children if child.ident)
    finally:
        sys.setswitchinterval(interval)
