"""The 64-bit CityHash of version 1.0, by which some model files name categories.

Later versions of the algorithm, which the packages on PyPI have, give other hashes.
"""

_MASK = 2**64 - 1
_K0, _K1 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273
_K2, _K3 = 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_MIXER = 0x9DDFEA08EB382D69


def city_hash(data: bytes) -> int:
    if len(data) <= 16:
        return _up_to_16(data) & _MASK
    if len(data) <= 32:
        return _up_to_32(data)
    return _up_to_64(data) & _MASK if len(data) <= 64 else _longer(data)


# Sums and products may pass 64 bits. They are cut before anything shifts them to the right.


def _word(data: bytes, start: int, size: int = 8) -> int:
    """A negative `start` counts from the end."""
    start %= len(data)
    return int.from_bytes(data[start : start + size], "little")


def _rotated(value: int, by: int) -> int:
    value &= _MASK
    return (value >> by | value << (64 - by)) & _MASK


def _folded(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _of_pair(low: int, high: int) -> int:
    return _folded((high ^ _folded((low ^ high) * _MIXER)) * _MIXER) * _MIXER & _MASK


def _up_to_16(data: bytes) -> int:
    size = len(data)
    if size > 8:
        last = _word(data, -8)
        return _of_pair(_word(data, 0), _rotated(last + size, size)) ^ last
    if size >= 4:
        return _of_pair(size + (_word(data, 0, 4) << 3), _word(data, -4, 4))
    if size:
        front, back = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _folded(front * _K2 ^ back * _K3) * _K2
    return _K2


def _up_to_32(data: bytes) -> int:
    first, second, last = _word(data, 0) * _K1, _word(data, 8), _word(data, -8) * _K2
    return _of_pair(
        _rotated(first - second, 43) + _rotated(last, 30) + _word(data, -16) * _K0,
        first + _rotated(second ^ _K3, 20) - last + len(data),
    )


def _up_to_64(data: bytes) -> int:
    def half(seed: int, start: int) -> tuple[int, int]:
        second, third, fourth = (_word(data, start + offset) for offset in (8, 16, 24))
        total = seed + second + third
        turns = _rotated(seed + fourth, 52) + _rotated(seed, 37) + _rotated(seed + second, 7)
        return total + fourth, turns + _rotated(total, 31)

    front = half(_word(data, 0) + (len(data) + _word(data, -16)) * _K0, 0)
    back = half(_word(data, 16) + _word(data, -32), -32)
    mixed = _folded((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0)
    return _folded(mixed * _K0 + front[1]) * _K2


def _of_32_bytes(data: bytes, start: int, one: int, other: int) -> tuple[int, int]:
    first, second, third, fourth = (_word(data, start + offset) for offset in (0, 8, 16, 24))
    one += first
    total = one + second + third
    turns = _rotated(other + one + fourth, 21) + _rotated(total, 44)
    return (total + fourth) & _MASK, (turns + one) & _MASK


def _longer(data: bytes) -> int:
    size = len(data)
    x, y, z = _word(data, 0), _word(data, -16) ^ _K1, _word(data, -56) ^ _K0
    v, w = _of_32_bytes(data, -64, size, y), _of_32_bytes(data, -32, size * _K1, _K0)
    z += _folded(v[1]) * _K1
    x, y = _rotated(z + x, 39) * _K1, _rotated(y, 33) * _K1
    for start in range(0, (size - 1) // 64 * 64, 64):
        x = _rotated(x + y + v[0] + _word(data, start + 16), 37) * _K1 ^ w[1]
        y = _rotated(y + v[1] + _word(data, start + 48), 42) * _K1 ^ v[0]
        z = _rotated(z ^ w[0], 33)
        v = _of_32_bytes(data, start, v[1] * _K1, x + w[0])
        w = _of_32_bytes(data, start + 32, z + w[1], y)
        x, z = z, x
    return _of_pair(_of_pair(v[0], w[0]) + _folded(y) * _K1 + z, _of_pair(v[1], w[1]) + x)
