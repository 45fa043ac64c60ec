"""One row per JSON request, on viewfuse and on other servers, in interleaved rounds."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from benchmarks.markdown import table
from benchmarks.servers.contenders import SETTINGS, peer_process, record_in, version_of
from benchmarks.servers.process import Process, ask, viewfuse
from benchmarks.servers.workload import Requests, same_answer
from benchmarks.servers.wrk import wrk

CONNECTIONS = 32
CHECKED_ROWS = 4
LISTS, NAMED, TENSORS = "/v1, lists", "/v1, named rows", "/v2, JSON"


class Round(NamedTuple):
    rate: float
    p99_ms: float
    cpu_ms: float
    alone_ms: float


@dataclass
class Entry:
    """A server and a form of request. A peer may be tuned apart for a lone connection."""

    server: str
    form: str
    requests: Requests
    busy: Process
    alone: Process
    settings: str = ""
    rounds: list[Round] = field(default_factory=list)

    def measure(self, seconds):
        with self.busy.awake():
            before = self.busy.cpu_seconds()
            loaded = wrk(self.busy.port, self.requests, CONNECTIONS, seconds)
            cpu = (self.busy.cpu_seconds() - before) / max(loaded.requests, 1)
        with self.alone.awake():
            single = wrk(self.alone.port, self.requests, 1, 1)
        if loaded.refused or loaded.broken or single.refused or single.broken:
            print(f"failed requests, which do not count: {self.server}: {loaded}", file=sys.stderr)
        self.rounds.append(Round(loaded.rate, loaded.p99_ms, 1000 * cpu, single.median_ms))

    @property
    def typical(self):
        return Round(*map(median, zip(*self.rounds, strict=True)))


def one_row(workload, options):
    """Each form of request, against Triton."""
    forms = {LISTS: workload.rows(), NAMED: workload.named_rows(), TENSORS: workload.tensors()}
    with ExitStack() as stack:
        ours = _entries(stack, "viewfuse", viewfuse(workload), forms, workload.expected())
        others = []
        for answer in ("tensors", "text") if "Triton" in options.peers else ():
            choices = [settings for settings in SETTINGS["Triton"] if settings["answer"] == answer]
            others.append(_tuned(stack, "Triton", choices, workload, options))
            others[-1].server += f", answering in {answer}"
        text = _race([*ours, *others], options)
    return f"{text}\n\n{_ratios([(own, other) for other in others for own in ours])}"


def python_servers(workload, options):
    with ExitStack() as stack:
        forms = {LISTS: workload.rows()}
        [ours] = _entries(stack, "viewfuse", viewfuse(workload), forms, workload.expected())
        peers = [peer for peer in options.peers if peer != "Triton"]
        others = [_tuned(stack, peer, SETTINGS[peer], workload, options) for peer in peers]
        text = _race([ours, *others], options)
    return f"{text}\n\n{_ratios([(ours, other) for other in others])}"


def _entries(stack, name, process, forms, expected):
    stack.enter_context(process)
    for requests in forms.values():
        _check(name, process, requests, expected)
        wrk(process.port, requests, CONNECTIONS, 1)
    process.pause()
    return [Entry(name, form, requests, process, process) for form, requests in forms.items()]


def _check(name, process, requests, expected):
    for index, wanted in enumerate(expected[:CHECKED_ROWS]):
        status, body = ask(process.port, requests, index)
        if status != 200:
            raise RuntimeError(f"{name} answers with status {status}: {body}")
        found = record_in(body, wanted)
        if not same_answer(found, wanted):
            raise RuntimeError(f"{name} does not give the Predictor's answer: {found}")


def _tuned(stack, peer, choices, workload, options):
    """The peer with its best settings for throughput and, apart from those, for latency."""
    trials, expected = {}, workload.expected()
    for settings in choices[: options.trials]:
        label = ", ".join(f"{key} {value}" for key, value in settings.items() if key != "answer")
        process = stack.enter_context(peer_process(peer, settings, workload, options.environments))
        _check(peer, process, process.requests, expected)
        wrk(process.port, process.requests, CONNECTIONS, 1)
        process.pause()
        trial = trials[label] = Entry(peer, "", process.requests, process, process)
        trial.measure(options.seconds)
        print(f"{peer} ({label}): {trial.typical}", file=sys.stderr)
    busy = max(trials, key=lambda label: trials[label].typical.rate)
    alone = min(trials, key=lambda label: trials[label].typical.alone_ms or float("inf"))
    return Entry(
        f"{peer} {version_of(peer, options.environments, trials[busy].busy)}",
        TENSORS if trials[busy].requests.path.startswith("/v2") else "lists",
        trials[busy].requests,
        trials[busy].busy,
        trials[alone].busy,
        busy if busy == alone else f"{busy}; alone: {alone}",
    )


def _race(entries, options):
    for _ in range(options.rounds):
        for entry in entries:
            entry.measure(options.seconds)
    rows = []
    for entry in entries:
        rate, p99, cpu, alone = entry.typical
        rates = [found.rate for found in entry.rounds]
        spread = f"{rate:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
        figures = f"{p99:.0f}", f"{cpu:.2f}", f"{alone:.2f}", f"{entry.busy.megabytes():.0f}"
        rows.append([entry.server, entry.form, spread, *figures, entry.settings or "defaults"])
    header = ["Server", "Request", f"Requests/s at {CONNECTIONS} connections (range)"]
    header += ["p99 there, ms", "CPU a request, ms", "Median at 1 connection, ms"]
    return table([*header, "Memory, MB", "Settings"], rows)


def _ratios(pairs):
    rows = [
        [
            own.form,
            other.server,
            f"{own.typical.rate / other.typical.rate:.2f}×",
            f"{own.typical.alone_ms / other.typical.alone_ms:.2f}×",
        ]
        for own, other in pairs
    ]
    return table(["viewfuse with", "Against", "Requests/s", "Latency at 1 connection"], rows)
