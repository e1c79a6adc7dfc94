"""The far ends of the two-wire buses. Each sees the lines change, and may pull data low."""

from collections.abc import Generator, MutableMapping

Bits = Generator[int, int, None]
"""Yields the level to leave on the line for a clock, and is sent the level that the clock found."""


def _receive(count: int) -> Generator[int, int, int]:
    value = 0
    for _ in range(count):
        value = value << 1 | (yield 1)
    return value


def _send(value: int, count: int) -> Bits:
    for place in reversed(range(count)):
        yield value >> place & 1


class I2cTarget:
    """Byte registers behind a pointer, which is how both SCCB and a monitor's EDID are reached."""

    def __init__(self, address: int, registers: MutableMapping[int, int]) -> None:
        self._address, self._registers, self._pointer = address, registers, 0
        self._clock = self._data = self.level = 1
        self._bits: Bits | None = None
        self._sampled: int | None = None

    def see(self, clock: int, data: int) -> None:
        if clock and self._clock and data != self._data:
            self._bits, self._sampled = None if data else self._transfer(), None
            self.level = next(self._bits) if self._bits else 1
        elif clock and not self._clock:
            self._sampled = data
        elif self._clock and not clock and self._bits and self._sampled is not None:
            self.level = self._bits.send(self._sampled)
        self._clock, self._data = clock, data

    def _transfer(self) -> Bits:
        address, reading = divmod((yield from _receive(8)), 2)
        if address == self._address:
            yield 0
            if reading:
                yield from _send(self._registers.get(self._pointer, 0), 8)
            else:
                self._pointer = yield from _receive(8)
                yield 0
                self._registers[self._pointer] = yield from _receive(8)
                yield 0
        while True:
            yield 1


class MdioTarget:
    """Clause 22 of IEEE 802.3: bits count on the rising edge, and ours change after it."""

    READ, WRITE, PREAMBLE_BITS = 0b10, 0b01, 32

    def __init__(self, address: int, registers: MutableMapping[int, int]) -> None:
        self._address, self._registers = address, registers
        self._clock, self._bits = 1, self._frames()
        self.level = next(self._bits)

    def see(self, clock: int, data: int) -> None:
        if clock and not self._clock:
            self.level = self._bits.send(data)
        self._clock = clock

    def _frames(self) -> Bits:
        while True:
            ones = 0
            while (yield 1):
                ones += 1
            if ones < self.PREAMBLE_BITS or not (yield 1):
                continue
            operation = yield from _receive(2)
            address, register = divmod((yield from _receive(10)), 32)
            if (address, operation) == (self._address, self.READ):
                yield 1
                yield from _send(self._registers.get(register, 0), 17)
            elif (address, operation) == (self._address, self.WRITE):
                self._registers[register] = (yield from _receive(18)) & 0xFFFF
