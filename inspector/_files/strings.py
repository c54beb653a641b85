"""Names that are not UTF-8, as old converters and damaged files have them.

Protobuf hands such a string out as bytes. So that every name is a str, each stray byte becomes a private-use
character on opening, and turns back on saving.
"""

import re
from collections.abc import Callable
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

from inspector._files.wire import field_head

_TO_PRIVATE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_FROM_PRIVATE = {private: surrogate for surrogate, private in _TO_PRIVATE.items()}
_PRIVATE = re.compile("[\U0010fe80-\U0010feff]")


@cache
def _strict_model() -> type[Message]:
    """ModelProto in proto3, which checks text while parsing: a hundred times faster than a walk in Python."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))


def escape_stray_bytes(proto: ModelProto, serialized: bytes) -> bool:
    """Make every string of the proto a str. Returns whether any was not."""
    try:
        _strict_model().FromString(serialized)
    except DecodeError:
        _rewrite(proto, _escaped)
        return True
    return False


def restore_stray_bytes(proto: ModelProto) -> None:
    _rewrite(proto, _restored)


def _escaped(text: str | bytes) -> bytes | None:
    return text.decode(errors="surrogateescape").translate(_TO_PRIVATE).encode() if isinstance(text, bytes) else None


def _restored(text: str | bytes) -> bytes | None:
    if isinstance(text, str) and _PRIVATE.search(text):
        return text.translate(_FROM_PRIVATE).encode(errors="surrogateescape")
    return None


def _rewrite(message: Message, convert: Callable[[str | bytes], bytes | None]) -> None:
    for field, value in message.ListFields():
        if field.type not in (field.TYPE_MESSAGE, field.TYPE_STRING):
            continue
        items = [value] if isinstance(value, Message | str | bytes) else list(value)
        if field.type == field.TYPE_MESSAGE:
            for item in items:
                _rewrite(item, convert)
        elif any(converted := [convert(item) for item in items]):
            message.ClearField(field.name)
            for item, new in zip(items, converted):
                data = new or (item if isinstance(item, bytes) else item.encode())
                message.MergeFromString(field_head(field.number, len(data)) + data)  # assignment would refuse it
