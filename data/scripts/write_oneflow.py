"""Writes a synthetic `StepStats` with the fields of OneFlow's schema. No OneFlow ran: the times are invented."""

from __future__ import annotations

import random
from typing import NamedTuple

from scrub import fresh_folder

START_MICROS = 1_767_578_400 * 10**6
DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


class Node(NamedTuple):
    name: str
    op: str
    inputs: str
    micros: int
    output_bytes: int
    thread: int = 1


# One training step of a two-layer perceptron. A node starts when its inputs are done and its thread is free.
NODES = [
    Node("batch", "OFRecordReader", "", 900, 262_144, thread=0),
    Node("dense1-matmul", "matmul", "batch", 1450, 262_144),
    Node("dense1-bias", "bias_add", "dense1-matmul", 60, 262_144),
    Node("relu", "relu", "dense1-bias", 45, 262_144),
    Node("dense2-matmul", "matmul", "relu", 110, 5120),
    Node("loss", "sparse_softmax_cross_entropy", "dense2-matmul, batch", 35, 512),
    Node("loss-grad", "sparse_softmax_cross_entropy_grad", "loss", 25, 5120),
    Node("dense2-weight-grad", "matmul", "loss-grad, relu", 120, 20_480, thread=2),
    Node("dense2-input-grad", "matmul", "loss-grad", 105, 262_144),
    Node("relu-grad", "relu_grad", "dense2-input-grad, relu", 50, 262_144),
    Node("dense2-update", "sgd_update", "dense2-weight-grad", 15, 0, thread=2),
    Node("dense1-weight-grad", "matmul", "relu-grad, batch", 1520, 1_048_576),
    Node("dense1-update", "sgd_update", "dense1-weight-grad", 210, 0),
]


def varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Encodes (field number, value) pairs as proto3, which leaves zeros out."""
    encoded = b""
    for number, value in fields:
        if not isinstance(value, int):
            payload = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(payload)) + payload
        elif value:
            encoded += varint(number << 3) + varint(value)
    return encoded


def node_exec_stats(node: Node, scheduled: int, start: int, end: int, bytes_in_use: int) -> bytes:
    scratch = 65_536 if node.op == "matmul" else 0
    total = node.output_bytes + scratch
    changes = [(start + 1, node.output_bytes), (start + 2, scratch), (end - 2, -scratch)]
    records = [(6, message((1, micros), (2, size))) for micros, size in changes if size]
    allocator = message((1, "cpu"), (2, total), (3, total), (4, node.output_bytes), (5, bytes_in_use), *records)
    return message(
        (1, node.name),
        (2, start),
        (3, 1),
        (4, end - start - 1),
        (5, end - start),
        (6, allocator),
        (7, message()),
        (8, f"{node.name} = {node.op}({node.inputs})"),
        (9, scheduled),
        (10, node.thread),
        (12, message((1, scratch))),
    )


def step_stats() -> bytes:
    jitter = random.Random(0)
    done: dict[str, int] = {}
    thread_free: dict[int, int] = {}
    encoded = []
    bytes_in_use = 0
    for node in NODES:
        scheduled = max((done[name] for name in node.inputs.split(", ") if name), default=START_MICROS)
        start = max(scheduled, thread_free.get(node.thread, 0)) + jitter.randint(2, 12)
        end = done[node.name] = thread_free[node.thread] = start + round(node.micros * jitter.uniform(0.95, 1.05))
        bytes_in_use += node.output_bytes
        encoded.append((2, node_exec_stats(node, scheduled, start, end, bytes_in_use)))
    return message((1, message((1, DEVICE), *encoded)))


if __name__ == "__main__":
    (fresh_folder("synthetic-oneflow") / "step0.step_stats.pb").write_bytes(step_stats())
