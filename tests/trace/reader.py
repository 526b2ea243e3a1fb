"""reader.py FILE EXPRESSION...: checks what must hold of every trace, and then each expression."""
import collections
import decimal
import json
import sys
from bisect import bisect

PHASES = ["queued", "on the way", "waits for a receive", "answer on the way", "unpolled"]


class Slice:
    def __init__(self, event):
        self.name, self.category, self.args = event["name"], event["cat"], event.get("args", {})
        self.process, self.row = processes[event["pid"]], rows[event["pid"], event["tid"]]
        self.start = event["ts"]
        self.end = self.start + event.get("dur", 0)
        self.phases, self.causes, self.effects = {}, [], []


def nest(events):
    """Returns a row's outer slices, each with its phases, which must follow each other without a gap."""
    outer = []
    for inner in sorted(map(Slice, events), key=lambda one: (one.start, one.category == "phase")):
        assert inner.start < inner.end, vars(inner)
        if inner.category != "phase":
            assert not outer or outer[-1].end <= inner.start, vars(inner)
            outer.append(inner)
            continue
        parent = outer[-1]
        assert inner.end <= parent.end and inner.name not in parent.phases, vars(inner)
        for earlier in list(parent.phases.values())[-1:]:
            assert earlier.end == inner.start and PHASES.index(earlier.name) < PHASES.index(inner.name), vars(inner)
        parent.phases[inner.name] = inner
    return outer


def enclosing(end):
    row = slices[end["pid"], end["tid"]]
    found = row[bisect(starts[end["pid"], end["tid"]], end["ts"]) - 1]
    assert found.start < end["ts"] < found.end, end
    return found


with open(sys.argv[1], encoding="utf-8") as file:
    trace = json.load(file, parse_float=decimal.Decimal)
events, dropped = trace["traceEvents"], trace["otherData"]["dropped_events"]
processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
rows = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
by_row = collections.defaultdict(list)
for event in events:
    if event["ph"] == "X":
        by_row[event["pid"], event["tid"]].append(event)
slices = {row: nest(its) for row, its in by_row.items()}
starts = {row: [one.start for one in its] for row, its in slices.items()}
everything = sorted((one for row in slices.values() for one in row), key=lambda one: one.start)
requests = [one for one in everything if one.category == "request"]
receives = [one for one in everything if one.category == "receive"]
marks = [Slice(event) for event in events if event["ph"] == "i"]
marked = collections.Counter(mark.name for mark in marks)

tails = {event["id"]: event for event in events if event["ph"] == "s"}
heads = [event for event in events if event["ph"] == "f"]
assert sorted(head["id"] for head in heads) == sorted(event["id"] for event in events if event["ph"] == "s") == sorted(tails)
for head in heads:
    request, effect = enclosing(tails[head["id"]]), enclosing(head)
    assert request.category == "request" and request.start < effect.start, vars(request)
    if " RC " in request.row and request.args["status"] == "success":
        assert request.phases["answer on the way"].start == effect.start, vars(request)
    request.effects.append(effect)
    effect.causes.append(request)


def is_delivered_once(request):
    return len(request.effects) == 1 and request.effects[0].causes == [request]


for expression in sys.argv[2:]:
    if not eval(f"({expression})"):
        sys.exit(f"not so: {expression}\n{len(requests)} requests, {len(receives)} receives, {dict(marked)}, {processes}")
