"""libringlb, through its public calls."""

import ctypes
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lab.machine import ringlb_binary

KINDS = ["balanced", "ketama"]


class _Backend(ctypes.Structure):
    _fields_ = [("address", ctypes.c_char_p), ("name", ctypes.c_char_p),
                ("sockaddr", ctypes.c_void_p), ("sockaddr_size", ctypes.c_uint32),
                ("index", ctypes.c_uint32), ("weight", ctypes.c_uint32), ("up", ctypes.c_bool),
                ("share", ctypes.c_double)]


class _Server(ctypes.Structure):
    _fields_ = [("address", ctypes.c_char_p), ("weight", ctypes.c_uint32),
                ("name", ctypes.c_char_p)]


class _Error(ctypes.Structure):
    _fields_ = [("code", ctypes.c_int), ("message", ctypes.c_char * 512)]

    def exception(self) -> OSError:
        return OSError(self.code, self.message.decode(errors="replace"))


class RingBackend(NamedTuple):
    name: str
    weight: int
    up: bool
    share: float
    sockaddr: bytes


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(ringlb_binary().parent / "libringlb.so"))
    backend = ctypes.POINTER(_Backend)
    results: dict[str, Any] = {
        "open": ctypes.c_void_p, "build": ctypes.c_void_p, "lookup": backend, "previous": backend,
        "at": backend, "choices": ctypes.c_size_t, "count": ctypes.c_size_t,
        "generation": ctypes.c_uint64}
    for name, result in results.items():
        getattr(library, f"ringlb_{name}").restype = result
    return library


def _key(key: str) -> tuple[bytes, ctypes.c_size_t]:
    return key.encode(), ctypes.c_size_t(len(key.encode()))


def _address(backend: Any) -> str | None:
    return backend.contents.address.decode() if backend else None


class Ring:
    """Backends are given by their addresses. A refusal raises OSError."""

    def __init__(self, handle: int | None, error: _Error) -> None:
        self.handle = ctypes.c_void_p(handle)
        self.close = functools.partial(_library().ringlb_close, self.handle)
        if not handle:
            raise error.exception()

    def __del__(self) -> None:
        self.close()

    @classmethod
    def open(cls, path: Path) -> "Ring":
        error = _Error()
        return cls(_library().ringlb_open(os.fsencode(path), ctypes.byref(error)), error)

    @classmethod
    def build(cls, kind: str, servers: Sequence[tuple[str, int]], points: int = 0) -> "Ring":
        array = (_Server * len(servers))(*(_Server(text.encode(), weight)
                                           for text, weight in servers))
        error = _Error()
        return cls(_library().ringlb_build(KINDS.index(kind), points, array,
                                           ctypes.c_size_t(len(servers)), ctypes.byref(error)),
                   error)

    def refresh(self) -> bool:
        """Returns whether there was a new version."""
        error = _Error()
        result = _library().ringlb_refresh(ctypes.byref(self.handle), ctypes.byref(error))
        if result < 0:
            raise error.exception()
        return bool(result)

    def owners(self, keys: Iterable[str]) -> list[str | None]:
        return [_address(_library().ringlb_lookup(self.handle, *_key(key))) for key in keys]

    def previous(self, keys: Iterable[str]) -> list[str | None]:
        return [_address(_library().ringlb_previous(self.handle, *_key(key))) for key in keys]

    def choices(self, key: str, most: int) -> list[str | None]:
        found = (ctypes.POINTER(_Backend) * most)()
        count = _library().ringlb_choices(self.handle, *_key(key), found, ctypes.c_size_t(most))
        return [_address(backend) for backend in found[:count]]

    @property
    def generation(self) -> int:
        return int(_library().ringlb_generation(self.handle))

    @property
    def backends(self) -> dict[str, RingBackend]:
        found = (_library().ringlb_at(self.handle, ctypes.c_size_t(index)).contents
                 for index in range(_library().ringlb_count(self.handle)))
        return {one.address.decode(): RingBackend(one.name.decode(), one.weight, one.up, one.share,
                                                  ctypes.string_at(one.sockaddr, one.sockaddr_size))
                for one in found}
