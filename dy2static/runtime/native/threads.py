"""The pool of threads that large loops are split over. It is native code, and never touches Python."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dy2static.common import system
from dy2static.runtime.native import machine

MOST_TASKS = 64  # one bit each in the word of unclaimed tasks
EXPORTS = ("parallel_for", "parallel_map")
_MEMBERSHIPS, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_POOL = """
; Words that different threads write have cache lines of their own.
@threads = internal global i64 1, align 128
@started = internal global i1 false
@busy = internal global i64 0, align 128
; All that a worker needs to begin is in one line, since each line that changes cores may take 100 ns.
@job = internal global [4 x i64] zeroinitializer, align 128
@unclaimed = internal alias i64, ptr @job
@count = internal alias i64, getelementptr (i64, ptr @job, i64 1)
@task = internal alias ptr, getelementptr (i64, ptr @job, i64 2)
@closure = internal alias ptr, getelementptr (i64, ptr @job, i64 3)
@finished = internal global i64 0, align 128  ; the tasks that workers have run, in all calls so far
@sleepers = internal global i64 0, align 128  ; a bit for each worker
@mutex = internal global [16 x i64] zeroinitializer
@wakeup = internal global [16 x i64] zeroinitializer

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Forget any threads: there are none yet, or a fork has left them behind.
define void @reset(i64 %threads) nounwind {
  store i64 %threads, ptr @threads
  store i1 false, ptr @started
  store i64 0, ptr @busy
  store i64 0, ptr @unclaimed
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

; Run tasks until none is left, and count them: first this worker's own share, whose data its cache may hold, then
; others' from the end.
define internal i64 @work(i64 %worker) noinline nounwind {
entry:
  %threads = load i64, ptr @threads
  br label %look
look:
  %ran = phi i64 [0, %entry], [%ran, %choose], [%ran_more, %run]
  %open = load atomic i64, ptr @unclaimed acquire, align 8
  %count = load atomic i64, ptr @count monotonic, align 8
  %any = icmp ne i64 %open, 0
  %wanted = icmp ult i64 %worker, %count
  %go = and i1 %any, %wanted
  br i1 %go, label %choose, label %done
choose:
  %shares = call i64 @llvm.umin.i64(i64 %count, i64 %threads)
  %scaled_start = mul i64 %worker, %count
  %scaled_end = add i64 %scaled_start, %count
  %start = udiv i64 %scaled_start, %shares
  %end = udiv i64 %scaled_end, %shares
  %from_start = lshr i64 %open, %start
  %skipped = call i64 @llvm.cttz.i64(i64 %from_start, i1 false)
  %own = add i64 %start, %skipped
  %has_own = icmp ult i64 %own, %end
  %leading = call i64 @llvm.ctlz.i64(i64 %open, i1 false)
  %last = sub i64 63, %leading
  %index = select i1 %has_own, i64 %own, i64 %last
  %bit = shl i64 1, %index
  %others = xor i64 %bit, -1
  %before = atomicrmw and ptr @unclaimed, i64 %others acq_rel
  %claim = and i64 %before, %bit
  %won = icmp ne i64 %claim, 0
  br i1 %won, label %confirm, label %look
confirm:  ; the task may belong to a later call, which has no place for this worker
  %count_now = load atomic i64, ptr @count monotonic, align 8
  %still_wanted = icmp ult i64 %worker, %count_now
  br i1 %still_wanted, label %run, label %give_back
give_back:
  atomicrmw or ptr @unclaimed, i64 %bit acq_rel
  br label %done
run:
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  call void %task(ptr %closure, i64 %index, i64 %worker)
  %ran_more = add i64 %ran, 1
  br label %look
done:
  ret i64 %ran
}

; Wait a few microseconds for a word to change. If it does not, offer the CPU to other threads.
define internal void @watch(ptr %word, i64 %seen) noinline nounwind {
entry:
  br label %poll
poll:
  %polls = phi i64 [0, %entry], [%more, %same]
  %now = load atomic i64, ptr %word acquire, align 8
  %changed = icmp ne i64 %now, %seen
  br i1 %changed, label %yes, label %same
same:
  %more = add i64 %polls, 1
  %again = icmp ult i64 %more, 4096
  br i1 %again, label %poll, label %no
yes:
  ret void
no:
  call i32 @sched_yield()
  ret void
}

; Calls often come in a hot loop, so a worker watches for the next one for a while before it sleeps.
define internal ptr @serve(ptr %argument) nounwind {
entry:
  %worker = ptrtoint ptr %argument to i64
  %bit = shl i64 1, %worker
  br label %help
help:
  %rounds = phi i64 [0, %entry], [0, %report], [%more, %watch], [0, %wake]
  %ran = call i64 @work(i64 %worker)
  %has_run = icmp ne i64 %ran, 0
  br i1 %has_run, label %report, label %idle
report:
  atomicrmw add ptr @finished, i64 %ran release
  br label %help
idle:
  %more = add i64 %rounds, 1
  %again = icmp ult i64 %more, 64
  br i1 %again, label %watch, label %retire
watch:
  call void @watch(ptr @unclaimed, i64 0)
  br label %help
retire:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw or ptr @sleepers, i64 %bit seq_cst
  %open = load atomic i64, ptr @unclaimed seq_cst, align 8
  %count = load atomic i64, ptr @count monotonic, align 8
  %any = icmp ne i64 %open, 0
  %wanted = icmp ult i64 %worker, %count
  %go = and i1 %any, %wanted
  br i1 %go, label %wake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %wake
wake:
  atomicrmw xor ptr @sleepers, i64 %bit seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %help
}

define void @parallel_for(ptr %task, ptr %closure, i64 %count) nounwind {
  call void @share(ptr %task, ptr %closure, i64 %count, i1 false)
  ret void
}

define void @parallel_map(ptr %task, ptr %closure, i64 %count) nounwind {
  call void @share(ptr %task, ptr %closure, i64 %count, i1 true)
  ret void
}

define internal void @share(ptr %task, ptr %closure, i64 %count, i1 %polls) nounwind {
entry:
  %handle = alloca ptr
  %threads = load i64, ptr @threads
  %shares = call i64 @llvm.smin.i64(i64 %count, i64 %threads)
  %splits = icmp sgt i64 %shares, 1
  br i1 %splits, label %acquire, label %serial
acquire:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %is_ours = icmp eq i64 %was_busy, 0
  br i1 %is_ours, label %prepare, label %serial
serial:
  %index = phi i64 [0, %entry], [0, %acquire], [%next_index, %serial_task]
  %remains = icmp slt i64 %index, %count
  br i1 %remains, label %serial_task, label %done
serial_task:
  call void %task(ptr %closure, i64 %index, i64 0)
  %next_index = add i64 %index, 1
  br label %serial
prepare:
  %started = load i1, ptr @started
  store i1 true, ptr @started
  br i1 %started, label %post, label %start
start:  ; if a thread cannot be made, the others take its share
  %worker = phi i64 [1, %prepare], [%next_worker, %start]
  %argument = inttoptr i64 %worker to ptr
  call i32 @pthread_create(ptr %handle, ptr null, ptr @serve, ptr %argument)
  %next_worker = add i64 %worker, 1
  %more_workers = icmp ult i64 %next_worker, %threads
  br i1 %more_workers, label %start, label %post
post:  ; the first task is the caller's without a claim
  %earlier = load atomic i64, ptr @finished monotonic, align 8
  %goal = add i64 %earlier, %count
  %unused = sub i64 64, %count
  %all = lshr i64 -1, %unused
  %others = and i64 %all, -2
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store atomic i64 %count, ptr @count monotonic, align 8
  store atomic i64 %others, ptr @unclaimed seq_cst, align 8
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %wanted_sleepers = and i64 %sleepers, %all
  %some_sleep = icmp ne i64 %wanted_sleepers, 0
  br i1 %some_sleep, label %rouse, label %begin
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %begin
begin:
  call void %task(ptr %closure, i64 0, i64 0)
  br label %help
help:
  %own = phi i64 [1, %begin], [%own_now, %wait], [%own_now, %poll]
  %ran = call i64 @work(i64 0)
  %own_now = add i64 %own, %ran
  %finished = load atomic i64, ptr @finished acquire, align 8
  %total = add i64 %finished, %own_now
  %complete = icmp eq i64 %total, %goal
  br i1 %complete, label %release, label %wait
wait:
  call void @watch(ptr @finished, i64 %finished)
  %still = load atomic i64, ptr @finished monotonic, align 8
  %is_long = icmp eq i64 %still, %finished
  %is_due = and i1 %polls, %is_long
  br i1 %is_due, label %poll, label %help
poll:
  call void %task(ptr %closure, i64 -1, i64 0)
  br label %help
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret void
}
"""


def thread_count() -> int:
    """`DY2STATIC_NUM_THREADS`, or else the CPUs that this process may use, within its quota and `OMP_NUM_THREADS`."""
    setting = os.environ.get("DY2STATIC_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"DY2STATIC_NUM_THREADS must be a whole number of 1 or more, not {setting!r}")
        return min(int(setting), MOST_TASKS)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(outermost) if outermost.isdecimal() else 0  # like OpenMP, ignore what makes no sense
    return min(cpus, wanted or cpus, MOST_TASKS, *_quotas())


def _quotas() -> Iterator[int]:
    """In CPUs, of each control group that the process is in, and of those above them."""
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (_CONTROL_GROUPS / controllers / each for each in (own, *own.parents)):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = [int(word) for name in names for word in _text(folder / name).split() if word.isdecimal()]
            if len(numbers) == 2 and all(numbers):
                yield math.ceil(numbers[0] / numbers[1])


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


@functools.cache
def functions() -> dict[str, int]:
    """The C function `void parallel_for(void (*task)(void *closure, i64 index, i64 worker), void *closure, i64 count)`.

    It runs the task for each index below `count`, which is at most `MOST_TASKS`, and returns when all are done. The
    caller is worker 0. A worker's number is below `count`, and it runs one task at a time. While the pool serves one
    caller, others run their tasks themselves. Threads start at the first call that needs them, after a fork too.

    `parallel_map` is the same, but while the caller waits for the others it runs the task with an index of -1.
    """
    threads = thread_count()
    library = machine.keep_forever(machine.load(_POOL, ["reset", *EXPORTS], {}))
    reset = functools.partial(ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["reset"]), threads)
    reset()
    system.at_fork(after_in_child=reset)
    return {name: int(library[name]) for name in EXPORTS}
