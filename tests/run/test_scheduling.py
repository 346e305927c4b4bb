"""The policy of parallel compilation, on figures whose answers are known."""

from dataclasses import replace

import pytest

from attnbench.run.scheduling import Backlog, Usage, compile_threads, is_quick, may_start, next_to_grow

GIB = 2**30
ROOMY = Usage(cores=4, device_bytes=80 * GIB, free_host_bytes=64 * GIB, processes=2, busy=1, waiting=0, share_left=0.1)
# 10 jobs of 2 s are left, and a worker takes 5 s to start.
BEHIND = Backlog(
    jobs=10,
    busy_workers=1,
    has_idle_worker=False,
    start_s=5,
    current_job_s=0,
    has_finished_a_job=True,
    later_jobs_s=[2],
)
IN_FIRST_JOB = {"later_jobs_s": [], "has_finished_a_job": False}


@pytest.mark.parametrize(
    ("backlog", "usage", "grows"),
    [
        pytest.param({}, {}, True, id="a long backlog"),
        pytest.param({"jobs": 2}, {}, False, id="done before a worker could start"),
        pytest.param({"jobs": 1, "start_s": 0.5}, {}, False, id="a fork is quick, but must set its library up"),
        pytest.param({"jobs": 2, "has_idle_worker": True}, {}, True, id="an idle worker costs nothing"),
        pytest.param({"jobs": 0, "has_idle_worker": True}, {}, False, id="nothing left"),
        pytest.param({"busy_workers": 4}, {"cores": 8, "busy": 4}, False, id="its workers share the backlog"),
        pytest.param({"later_jobs_s": [0.1, 0.1, 60]}, {}, False, id="one slow job is not typical"),
        pytest.param({"later_jobs_s": [0.1, 0.1, 0.1, 4, 4]}, {}, True, id="it compiles for some cases only"),
        pytest.param(IN_FIRST_JOB | {"current_job_s": 6}, {}, False, id="a first job sets its library up"),
        pytest.param(IN_FIRST_JOB | {"current_job_s": 8}, {}, True, id="a first job that is more than set-up"),
        pytest.param(IN_FIRST_JOB | {"current_job_s": 60, "busy_workers": 3}, {}, True, id="a long first job, alone"),
        pytest.param({"later_jobs_s": [], "current_job_s": 0.1}, {}, False, id="a quick second job"),
        pytest.param({"later_jobs_s": [], "current_job_s": 1}, {}, True, id="a slow second job"),
        pytest.param({"has_idle_worker": True}, {"busy": 4}, False, id="no idle core"),
        pytest.param({}, {"busy": 4, "waiting": 1}, True, id="the core of one that waits for the GPU"),
        pytest.param({}, {"processes": 8}, False, id="two processes for each core"),
        pytest.param({}, {"processes": 6, "share_left": 0.9}, False, id="some are held back early in a round"),
        pytest.param({}, {"processes": 6, "share_left": 0.5}, True, id="and are let go as it goes on"),
        pytest.param({}, {"device_bytes": 5 * GIB}, False, id="a small device"),
        pytest.param({}, {"free_host_bytes": 4 * GIB}, False, id="a full host"),
        pytest.param({"has_idle_worker": True}, {"free_host_bytes": 0}, True, id="an idle worker needs no memory"),
    ],
)
def test_a_backend_gets_another_worker_only_where_that_pays(backlog, usage, grows):
    assert next_to_grow({"a": replace(BEHIND, **backlog)}, replace(ROOMY, **usage)) == ("a" if grows else None)


def test_the_backend_that_gains_most_goes_first():
    backlogs = {"short": BEHIND, "long": replace(BEHIND, jobs=12), "slow-start": replace(BEHIND, jobs=20, start_s=30)}
    assert next_to_grow(backlogs, ROOMY) == "long"
    assert next_to_grow({}, ROOMY) is None


def test_no_worker_is_added_to_finish_before_the_others_have_had_their_turns_on_the_device():
    quick = {name: replace(BEHIND, jobs=100, later_jobs_s=[0.01]) for name in "bcdefg"}  # 15 s of turns
    assert next_to_grow({"a": BEHIND, **quick}, ROOMY) is None
    assert next_to_grow({"a": replace(BEHIND, jobs=20), **quick}, ROOMY) == "a"


def test_a_long_first_job_leaves_room_for_the_other_backends():
    first = replace(BEHIND, **IN_FIRST_JOB, current_job_s=60)
    assert next_to_grow({"first": first, "known": BEHIND}, ROOMY) == "first"
    assert next_to_grow({"first": replace(first, busy_workers=2), "known": BEHIND}, ROOMY) == "known"


def test_a_backend_is_quick_only_once_its_later_jobs_show_it():
    assert [is_quick(jobs_s) for jobs_s in ([], [0.01, 0.02, 5], [0.01, 1, 1])] == [False, True, False]
    assert not is_quick([0.01, 0.01, 0.01, 3, 3])


@pytest.mark.parametrize(
    ("job", "running", "expected"), [(1000, [], True), (9, [20], True), (10, [20], False), (0, [1, 1], False)]
)
def test_jobs_take_a_core_each_and_under_a_third_of_the_memory_but_one_always_runs(job, running, expected):
    assert may_start(job, running, cores=2, device_bytes=90) is expected


def test_compilers_get_helpers_only_while_jobs_are_few():
    assert [compile_threads(jobs, cores) for jobs, cores in [(31, 16), (32, 16), (1, 2)]] == [4, 1, 1]
