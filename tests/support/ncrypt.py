"""A stand-in for ncrypt.dll: native callbacks with the prototypes of Microsoft's reference, over real RSA.

It shows that arguments and handles are passed rightly. It says nothing of what a TPM accepts.
"""

import ctypes
from ctypes import POINTER, c_int32, c_uint32, c_void_p, c_wchar_p
from itertools import count

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

_INVALID_PARAMETER, _BAD_KEYSET = 0x80090027, 0x80090016
_OAEP, _SILENT = 0x4, 0x40


class _Padding(ctypes.Structure):
    _fields_ = (("algorithm", c_wchar_p), ("label", c_void_p), ("label_size", c_uint32))


_OUT = POINTER(c_void_p)
_CRYPT = (c_void_p, c_void_p, c_uint32, POINTER(_Padding), c_void_p, c_uint32, POINTER(c_uint32), c_uint32)
_PROTOTYPES = {
    "NCryptOpenStorageProvider": (_OUT, c_wchar_p, c_uint32),
    "NCryptCreatePersistedKey": (c_void_p, _OUT, c_wchar_p, c_wchar_p, c_uint32, c_uint32),
    "NCryptSetProperty": (c_void_p, c_wchar_p, POINTER(c_uint32), c_uint32, c_uint32),
    "NCryptFinalizeKey": (c_void_p, c_uint32),
    "NCryptOpenKey": (c_void_p, _OUT, c_wchar_p, c_uint32, c_uint32),
    "NCryptEncrypt": _CRYPT,
    "NCryptDecrypt": _CRYPT,
    "NCryptDeleteKey": (c_void_p, c_uint32),
}


class Provider:
    def __init__(self):
        self.keys, self.handles, self.failing = {}, {}, ""
        # A handle that is cut to 32 bits is then unknown.
        self._numbers, self._bits, self._callbacks = count(1 << 40), 0, []

    def __getitem__(self, name):
        def answer(*arguments):
            try:
                status = _INVALID_PARAMETER if name == self.failing else getattr(self, name)(*arguments)
            except (AssertionError, KeyError, ValueError):
                status = _INVALID_PARAMETER
            return c_int32(status or 0).value

        self._callbacks.append(ctypes.CFUNCTYPE(c_int32, *_PROTOTYPES[name])(answer))
        # With no argument types, as a function of a real library has none.
        return ctypes.cast(self._callbacks[-1], ctypes.CFUNCTYPE(c_int32))

    def _open(self, out, name):
        out[0] = number = next(self._numbers)
        self.handles[number] = name

    def NCryptFreeObject(self, handle):
        del self.handles[handle.value]

    def NCryptOpenStorageProvider(self, out, name, flags):
        assert name.startswith("Microsoft") and not flags
        self._open(out, None)

    def NCryptCreatePersistedKey(self, provider, out, algorithm, name, legacy, flags):
        assert (self.handles[provider], algorithm, legacy, flags) == (None, "RSA", 0, 0)
        self._open(out, name)

    def NCryptSetProperty(self, key, name, value, size, flags):
        assert self.handles[key] and (name, size, flags) == ("Length", 4, 0)
        self._bits = value[0]

    def NCryptFinalizeKey(self, key, flags):
        assert flags == _SILENT
        self.keys[self.handles[key]] = rsa.generate_private_key(65537, self._bits)

    def NCryptOpenKey(self, provider, out, name, legacy, flags):
        assert (self.handles[provider], legacy, flags) == (None, 0, _SILENT)
        return self._open(out, name) if name in self.keys else _BAD_KEYSET

    def NCryptEncrypt(self, key, *rest):
        _crypt(self.keys[self.handles[key]].public_key().encrypt, *rest)

    def NCryptDecrypt(self, key, *rest):
        _crypt(self.keys[self.handles[key]].decrypt, *rest)

    def NCryptDeleteKey(self, key, flags):
        assert not flags
        del self.keys[self.handles.pop(key)]


def _crypt(operation, data, size, info, out, room, written, flags):
    assert (info[0].algorithm, info[0].label, info[0].label_size) == ("SHA256", None, 0)
    scheme = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
    result = operation(ctypes.string_at(data, size), scheme)
    assert flags == _OAEP | _SILENT and len(result) <= room
    ctypes.memmove(out, result, len(result))
    written[0] = len(result)
