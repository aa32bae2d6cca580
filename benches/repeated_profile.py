"""Repeats the events of a real XSpace until it has a size."""

from __future__ import annotations

from collections.abc import Callable

Fields = list[tuple[int, int | bytes]]

# The tags of xplane.proto: a field's number times 8, plus 2 if it holds bytes.
PLANE, LINE, STAT_NAME, EVENT, STAT = 10, 26, 42, 34, 34
KEY, VALUE, NAME, OFFSET, DURATION, UNSIGNED, SIGNED = 8, 18, 18, 16, 24, 24, 32
IDS = {b"_p", b"_c", b"group_id", b"step_num", b"correlation_id", b"run_id"}
IDS_OF_A_REPEAT = 100_000


def varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def decode(message: bytes) -> Fields:
    """The tags and values of a protobuf message."""
    fields: Fields = []
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (message[at] & 0x7F) << shift, shift + 7, at + 1
            if message[at - 1] < 0x80:
                return value

    while at < len(message):
        tag = number()
        if tag & 7 == 0:
            fields.append((tag, number()))
        else:
            length = number() if tag & 7 == 2 else {1: 8, 5: 4}[tag & 7]
            fields.append((tag, message[at : at + length]))
            at += length
    return fields


def encode(fields: Fields) -> bytes:
    def payload(tag: int, value: int | bytes) -> bytes:
        return varint(value) if isinstance(value, int) else varint(len(value)) * (tag & 7 == 2) + value

    return b"".join(varint(tag) + payload(tag, value) for tag, value in fields)


def messages(fields: Fields, wanted: int) -> list[Fields]:
    return [decode(value) for tag, value in fields if tag == wanted and isinstance(value, bytes)]


def number(fields: Fields, wanted: int) -> int:
    return next((value for tag, value in fields if tag == wanted and isinstance(value, int)), 0)


def edited(message: bytes, wanted: int, edit: Callable[[bytes], bytes]) -> bytes:
    return encode([(tag, edit(it) if tag == wanted and isinstance(it, bytes) else it) for tag, it in decode(message)])


def repeats(event: Fields, count: int, length: int, shifts: dict[int, int]) -> list[bytes]:
    """`shifts` has what each repeat adds to a stat, by its key."""
    fixed = [(tag, value) for tag, value in event if tag not in (OFFSET, STAT)]
    moving = []
    for stat in messages(event, STAT):
        key, (tag, value) = number(stat, KEY), stat[-1]
        if key in shifts and tag in (UNSIGNED, SIGNED) and isinstance(value, int):
            moving.append((encode(stat[:-1]) + varint(tag), value, shifts[key]))
        else:
            fixed.append((STAT, encode(stat)))
    head, offset = encode(fixed) + varint(OFFSET), number(event, OFFSET)

    def repeat(n: int) -> bytes:
        stats = encode([(STAT, opening + varint((value + n * by) % 2**64)) for opening, value, by in moving])
        return head + varint((offset + n * length) % 2**64) + stats

    return [repeat(n) for n in range(count)]


def repeated_profile(space: bytes, size: int) -> bytes:
    """Each repeat comes later, with new ids. Names and programs stand once, as in a longer recording."""
    lines = [line for plane in messages(decode(space), PLANE) for line in messages(plane, LINE)]
    events = [event for line in lines for event in messages(line, EVENT)]
    length = max(number(event, OFFSET) % 2**63 + number(event, DURATION) for event in events) + 10**6
    count = -(-size // sum(len(encode(event)) + 2 for event in events))

    def repeat_plane(plane: bytes) -> bytes:
        names = {
            number(entry, KEY): dict(messages(entry, VALUE)[0]).get(NAME)
            for entry in messages(decode(plane), STAT_NAME)
        }
        shifts = {key: IDS_OF_A_REPEAT for key, name in names.items() if name in IDS}
        shifts |= {key: length for key, name in names.items() if name == b"device_offset_ps"}

        def repeat_line(line: bytes) -> bytes:
            fields = decode(line)
            by_event = [repeats(event, count, length, shifts) for event in messages(fields, EVENT)]
            in_order: Fields = [(EVENT, event) for repeat in zip(*by_event, strict=True) for event in repeat]
            return encode([field for field in fields if field[0] != EVENT] + in_order)

        return edited(plane, LINE, repeat_line)

    return edited(space, PLANE, repeat_plane)
