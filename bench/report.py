"""Turns the benchmark's samples, lines of "name value", into a table, JSON and plots."""
import argparse
import json
import math
import os
import sys
from collections import defaultdict
from statistics import median
from typing import NamedTuple, Optional

from plot import draw

Samples = dict[str, list[float]]
MIB = 1048576


class Row(NamedTuple):
    title: str
    unit: str
    ours: str
    beside: str = ""
    peer: str = ""
    target: str = ""  # on the ratio if there is a peer, else on the figure


ROWS = [
    Row("send_lat 8 B", "us", "send_lat", "UCX tag_lat", "ucx_lat", "<= 1.2"),
    Row("send_lat 8 B", "us", "send_lat", "a bare ring", "ring_lat"),
    Row("write_bw 64 KiB", "Gb/s", "write_bw_65536", "a bare ring", "ring_bw"),
    *(
        Row(f"{verb}_bw {name}", "Gb/s", f"{verb}_bw_{size}", "UCX tag_bw", f"ucx_bw_{size}", target)
        for name, size, target in (("64 KiB", 65536, ">= 1.1"), ("1 MiB", MIB, ">= 2"))
        for verb in ("write", "send", "read")
    ),
    Row("write_bw 16 MiB", "Gb/s", "write_bw_large", "UCX tag_bw", "ucx_bw_large", ">= 1.7"),
    *(
        Row(f"touched SENDs, {name}", "Gb/s", f"touch_{size}", "the ring alone", f"touch_ring_{size}", ">= 1")
        for name, size in (("64 KiB", 65536), ("1 MiB", MIB), ("4 MiB", 4 * MIB), ("16 MiB", 16 * MIB))
    ),
    Row("write_bw 8 B", "M/s", "write_rate", "UCX tag_bw", "ucx_rate", ">= 1.3"),
    Row("write_bw 8 B", "M/s", "write_rate", "a bare ring", "ring_rate"),
    Row("rc_mlx5: tag_bw 1 MiB", "Gb/s", "rc_x_bw", "rc_verbs", "rc_v_bw", ">= 0.5"),
    Row("rc_mlx5, crowded: 8 B", "us", "rc_x_lat", "rc_verbs", "rc_v_lat"),
    Row("rc_mlx5, crowded: 8 B", "M/s", "rc_x_rate", "rc_verbs", "rc_v_rate"),
    Row("rc_mlx5, a free core: 8 B", "us", "rc_x_alone_lat", "rc_verbs", "rc_v_alone_lat"),
    Row("rc_mlx5, a free core: 8 B", "M/s", "rc_x_alone_rate", "rc_verbs", "rc_v_alone_rate"),
    Row("a signalled 8 B WRITE", "instructions", "write_instructions", target="<= 700"),
    Row("blocking, two cores", "us", "events_lat_2", "TCP, asleep", "tcp_lat_2", "<= 0.15"),
    Row("blocking, one core", "us", "events_lat_1", "TCP, asleep", "tcp_lat_1", "<= 0.9"),
    Row("blocking, one core", "sleeps", "events_sleeps_1", target="<= 1.1"),
    Row("event loop, two cores", "us", "loop_lat_2", "TCP, asleep", "tcp_lat_2"),
    Row("event loop, one core", "us", "loop_lat_1", "TCP, asleep", "tcp_lat_1", "<= 0.9"),
    Row("event loop, one core", "sleeps", "loop_sleeps_1", target="<= 1.1"),
    Row("valkey-benchmark GET", "k/s", "valkey_rdma", "TCP", "valkey_tcp", ">= 1.2"),
    Row("lab, 2 hosts: allreduce 4 B", "us", "allreduce_small_2", "TCP", "tcp_small_2", "<= 1"),
    Row("lab, 2 hosts: allreduce 1 MiB", "us", "allreduce_large_2", "TCP", "tcp_large_2"),
    Row("lab, 8 hosts: allreduce 4 B", "us", "allreduce_small_8", "TCP", "tcp_small_8", "<= 1"),
    Row("lab, 8 hosts: allreduce 1 MiB", "us", "allreduce_large_8", "TCP", "tcp_large_8", "<= 0.9"),
    Row("read_lat 8 B", "us", "read_lat", "our send_lat", "send_lat", "<= 3"),
    Row("atomic_lat", "us", "atomic_lat", "our send_lat", "send_lat", "<= 3"),
    Row("write_lat 8 B, median", "us", "write_lat", "process_vm_writev", "writev_lat", "<= 1.3"),
    Row("write_lat 8 B, p99", "us", "write_lat_p99", "process_vm_writev", "writev_lat_p99", "<= 5"),
    *(
        Row(f"veth 9000: {verb}_bw 1 MiB", "Gb/s", f"veth_{verb}_bw", beside, peer, target)
        for verb in ("write", "read")
        for beside, peer, target in (("TCP", "tcp_9000", ">= 1.1"), ("the prototype", "prototype_4096", ">= 0.9"), ("bare UDP", "udp_bw", ">= 0.6"))
    ),
    Row("veth 1500: write_bw 1 MiB", "Gb/s", "veth_1500_write_bw", "TCP", "tcp_1500", ">= 1"),
    Row("veth 1500: write_bw 1 MiB", "Gb/s", "veth_1500_write_bw", "the prototype", "prototype_1024", ">= 0.9"),
    Row("veth: send_lat 8 B", "us", "veth_send_lat", "connected UDP", "udp_lat"),
    Row("veth: send_lat 8 B", "us", "veth_send_lat", "unconnected UDP", "udp_unconnected_lat", "<= 1.5"),
    Row("veth: write_lat 8 B", "us", "veth_write_lat", "our send_lat", "veth_send_lat", "<= 2"),
    Row("veth: 208 KiB buffers", "Gb/s", "small_buffers_bw", "large buffers", "large_buffers_bw", ">= 0.6"),
    Row("veth: 1% loss", "Gb/s", "lossy_bw", "no loss", "large_buffers_bw", ">= 0.25"),
    Row("veth: four senders, total", "Gb/s", "four_senders_bw", "one sender", "one_sender_bw", ">= 0.7"),
    Row("veth: four senders, slowest", "Gb/s", "slowest_sender_bw", "their total", "four_senders_bw", ">= 0.1"),
    Row("emulated: send_lat 8 B", "us", "guest_urnic_lat", "Soft-RoCE", "guest_rxe_lat", "<= 0.3"),
    Row("emulated: write_bw 64 KiB", "Gb/s", "guest_urnic_bw", "Soft-RoCE", "guest_rxe_bw", ">= 5"),
    Row("10,000 QPs, 8 B", "M/s", "many_qps_rate", "one QP", "one_qp_rate", ">= 0.6"),
    Row("bare ring, 10,000 QPs", "M/s", "ring_many_qps_rate", "one QP", "ring_rate"),
    Row("slower of two threads, 8 B", "M/s", "two_threads_rate", "one thread", "one_thread_rate", ">= 0.9"),
    Row("slower of two threads, 8 B", "M/s", "two_threads_rate", "two processes", "two_processes_rate", ">= 0.9"),
    Row("an idle QP", "KiB", "idle_qp_kib", target="<= 8"),
    Row("32 processes all-to-all", "Gb/s", "all_to_all_bw"),
    Row("their shared memory", "MiB", "all_to_all_mib", target="<= 256"),
    Row("an idle device", "% core", "idle_percent", target="<= 0.1"),
    Row("registering 1 GiB", "ms", "register_ms", target="<= 10"),
    Row("`urnic run -- true` adds", "ms", "launch_ms", target="<= 5"),
    Row("cold ibv_devinfo", "ms", "cold_devinfo_ms", target="<= 50"),
    Row("connections", "/s", "connections"),
]


def evaluate(row: Row, samples: Samples) -> dict:
    ours, theirs = samples[row.ours], samples.get(row.peer, [])
    ratios = [a / b for a, b in zip(ours, theirs)]
    judged = median(ratios or ours)
    met: Optional[bool] = None
    if row.target:
        sign, bound = row.target.split()
        met = judged <= float(bound) if sign == "<=" else judged >= float(bound)
    return {
        "test": row.title, "unit": row.unit, "urnic": median(ours), "beside": row.beside or None,
        "peer": median(theirs) if theirs else None, "ratio": judged if ratios else None,
        "target": row.target or None, "met": met, "samples": ours, "peer_samples": theirs, "ratios": ratios,
    }


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_table(results: list[dict]) -> None:
    lines = [["test", "urnic", "beside", "peer", "ratio", "range", "target", "met"]]
    for result in results:
        ratios = result["ratios"]
        compared = [""] * 4
        if ratios:
            compared = [result["beside"], number(result["peer"]), f"{result['ratio']:.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"]
        verdict = {None: "", True: "yes", False: "NO"}[result["met"]]
        lines.append([result["test"], f"{number(result['urnic'])} {result['unit']}", *compared, result["target"] or "", verdict])
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |")


def draw_plots(samples: Samples, directory: str) -> None:
    os.makedirs(directory, exist_ok=True)
    for kind, name, title in (("lat", "latency", "One-way latency on one host, us"), ("bw", "bandwidth", "Bandwidth on one host, Gb/s")):
        curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for key, values in samples.items():
            if key.startswith(f"size_{kind}_"):
                curve, size = key.split("_")[2:]
                curves[curve].append((int(size), median(values)))
        with open(os.path.join(directory, f"{name}.svg"), "w") as file:
            file.write(draw(title, curves))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=argparse.FileType())
    parser.add_argument("--json", type=argparse.FileType("w"))
    parser.add_argument("--plots")
    arguments = parser.parse_args()

    samples: Samples = defaultdict(list)
    for line in arguments.samples:
        name, value = line.split()
        samples[name].append(float(value))
    failed = [name for name, values in samples.items() if any(map(math.isnan, values))]
    sound = {name: values for name, values in samples.items() if name not in failed}

    results = [evaluate(row, sound) for row in ROWS if row.ours in sound and (row.peer or row.ours) in sound]
    print_table(results)
    if arguments.json:
        json.dump(results, arguments.json, indent=1)
    if arguments.plots:
        draw_plots(sound, arguments.plots)
    if failed:
        print("Left out, because a run failed:", ", ".join(failed), file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
