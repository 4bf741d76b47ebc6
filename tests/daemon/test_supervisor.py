import asyncio
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from kestrel.daemon.supervisor import Supervisor
from tests.support.alerts import KeptAlerts


async def test_a_task_that_fails_is_alerted_and_started_anew():
    alerts, attempts, finished = KeptAlerts(), [], asyncio.Event()

    async def work():
        attempts.append(1)
        if len(attempts) == 1:
            raise KeyError("oops")
        finished.set()

    async with aclosing(Supervisor(alerts)) as supervisor:
        supervisor.keep("the learner", work)
        await finished.wait()
    assert alerts.told == ["Kestrel goes on, but the learner failed: KeyError: 'oops'"]
    assert not alerts.faults


async def test_a_job_that_is_late_still_runs():
    ran = asyncio.Event()
    async with aclosing(Supervisor(KeptAlerts())) as supervisor:
        supervisor.every(3600, "the tick", ran.set)
        time.sleep(1.2)  # APScheduler's default drops what is a second late.
        await asyncio.wait_for(ran.wait(), 30)


async def test_jobs_go_on_after_the_machines_clock_was_set_back():
    ran = asyncio.Event()
    async with aclosing(Supervisor(KeptAlerts())) as supervisor:
        supervisor.every(0.05, "the tick", ran.set)
        an_hour_off = datetime.now(UTC) + timedelta(hours=1)
        supervisor.scheduler.modify_job("the tick", next_run_time=an_hour_off)
        await asyncio.wait_for(ran.wait(), 30)


async def test_closing_ends_a_job_that_is_under_way():
    began, ended = asyncio.Event(), []

    async def job():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async with aclosing(Supervisor(KeptAlerts())) as supervisor:
        supervisor.every(0.01, "the tick", job)
        await began.wait()
    assert ended == [True]
