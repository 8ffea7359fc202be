"""A Protobuf schema and all that it imports, as descriptors in a pool of their own."""

import re
import subprocess
import sys
from base64 import b64decode
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from confacq_stream.formats.wire.registry import Schema

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_GOOGLES = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
_OPTIONS = {"File": "file", "Message": "message", "Field": "field", "Enum": "enum"}
_EXTENSIONS = "".join(
    f"extend google.protobuf.{target}Options {{ Meta {name}_meta = 1088; }}"
    for target, name in (_OPTIONS | {"EnumValue": "enum_value"}).items()
)
# Serializers take these files for granted, as they do Google's, and register no reference to them.
_CONFLUENTS = {
    "confluent/type/decimal.proto": "package confluent.type;"
    "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    "confluent/type/variant.proto": "package confluent.type;"
    "message Variant { bytes metadata = 1; bytes value = 2; }",
    "confluent/types/decimal.proto": 'import public "confluent/type/decimal.proto";',
    "confluent/meta.proto": 'package confluent; import "google/protobuf/descriptor.proto";'
    "message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }"
    "message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3;"
    f"repeated Rule rules = 4; }} {_EXTENSIONS}",
}


class ProtoFiles:
    def __init__(self) -> None:
        self.pool = DescriptorPool()
        self._files: dict[str, FileDescriptorProto] = {}

    def add(self, name: str, schema: Schema) -> FileDescriptorProto:
        """Registries serve the text of a file, or its descriptor in base64."""
        if name in self._files:
            return self._files[name]
        for reference in schema.references:
            self.add(*reference)
        if ";" not in schema.text:
            return self._keep(name, FileDescriptorProto.FromString(b64decode(schema.text)))
        for imported in _IMPORT.findall(schema.text):
            self._add_if_well_known(imported)
        return self._keep(name, self._compiled(schema.text))

    def _keep(self, name: str, file: FileDescriptorProto) -> FileDescriptorProto:
        for imported in file.dependency:
            self._add_if_well_known(imported)
        file.name = name
        self.pool.Add(file)
        self._files[name] = file
        return file

    def _add_if_well_known(self, name: str) -> None:
        if name in _CONFLUENTS:
            self.add(name, Schema("PROTOBUF", f'syntax = "proto3"; {_CONFLUENTS[name]}'))
        elif name not in self._files and (match := _GOOGLES.fullmatch(name)):
            stored = import_module("google.{}.{}_pb2".format(*match.groups())).DESCRIPTOR
            self._keep(name, FileDescriptorProto.FromString(stored.serialized_pb))

    def _compiled(self, text: str) -> FileDescriptorProto:
        """protoc gets the imports as descriptors, so no name from the registry becomes a path."""
        with TemporaryDirectory() as work:
            Path(work, "confacq-schema.proto").write_text(text, "utf-8")
            imports = FileDescriptorSet(file=self._files.values())
            Path(work, "imports").write_bytes(imports.SerializeToString())
            options = ["--descriptor_set_in=imports", "--descriptor_set_out=out", "--proto_path=."]
            command = [sys.executable, "-m", "grpc_tools.protoc", *options, "confacq-schema.proto"]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
            if done.returncode < 0:  # which says nothing about the schema
                raise ChildProcessError(f"protoc was ended by signal {-done.returncode}")
            if done.returncode:
                raise ValueError(done.stderr)
            return FileDescriptorSet.FromString(Path(work, "out").read_bytes()).file[0]
