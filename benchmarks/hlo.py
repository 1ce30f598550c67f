"""Finds the kernels of a program that XLA has compiled for a GPU, and the bytes that they move."""

import math
import re
from typing import NamedTuple

_KERNELS = ("fusion", "custom-call", "sort", "copy")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_NAME = r"%([^\s,]+)"


class Block(NamedTuple):
    """The program's entry, or the body of a loop."""

    kernels: list[int]  # The bytes of each one's operands and result, which overcounts a slice.
    loops: list[tuple[int, "Block"]]  # Each with how often it runs, or 1 if that is not known.

    def unrolled(self) -> list[int]:
        return self.kernels + [
            size for times, body in self.loops for size in body.unrolled() * times
        ]


def parse(text: str) -> Block:
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}

    def block(name: str) -> Block:
        lines = _INSTRUCTION.findall(bodies[name])
        sizes = {name: _bytes(shape) for name, shape, *_ in lines}
        kernels, loops = [], []
        for name, _, operation, operands, details in lines:
            if operation in _KERNELS:
                kernels.append(sum(sizes[each] for each in [name, *re.findall(_NAME, operands)]))
            elif operation == "while":
                (times,) = re.findall(r'"known_trip_count":\{"n":"(\d+)"', details) or [1]
                loops.append((int(times), block(*re.findall(f"body={_NAME}", details))))
        return Block(kernels, loops)

    return block(*(name for is_entry, name, _ in found if is_entry))


def _bytes(shape: str) -> int:
    return sum(
        int(bits or 8) * math.prod(map(int, filter(None, sizes.split(",")))) // 8
        for bits, sizes in _ARRAY.findall(shape)
    )
