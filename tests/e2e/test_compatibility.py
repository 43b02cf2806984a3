"""What programs and scripts rely on may grow, and may not change.

Each baseline in tests/fixtures/baselines lists facts, one a line, that must stay true. With
TRACERD_EXTEND_BASELINES=1 new facts are added to it. None is ever taken out."""

import os
import re
import subprocess
from pathlib import Path

from harness import BUILD, FIXTURES, JOBS, PYTHON, ROOT, info, report, so_far, wait_until
from stress_harness import attached


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def check_against(name, facts):
    path = FIXTURES / "baselines" / name
    baseline = set(path.read_text().splitlines())
    assert not sorted(baseline - facts), "these are no longer true, which breaks existing users"
    if os.environ.get("TRACERD_EXTEND_BASELINES") == "1":
        path.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    else:
        assert baseline


def test_the_c_abi():
    library, header = BUILD / "lib/libtracerd.so", ROOT / "agent/include/tracerd.h"
    facts = {"soname " + re.search(r"soname: \[(.*)]", output_of("readelf", "-d", library))[1]}
    symbols = output_of("nm", "-D", "--defined-only", "-j", library).split()
    facts |= {f"symbol {each}" for each in symbols if "@" in each and "PRIVATE" not in each}

    text = header.read_text()
    structs = dict(re.findall(r"^typedef struct (\w+) {(.*?)^}", text, re.MULTILINE | re.DOTALL))
    prints = [
        f'printf("type {name}: %zu bytes, signed %d\\n", sizeof({name}), ({name})-1 < 0);'
        for name in re.findall(r"^(?:typedef .*|}) (tracerd_\w+);", text, re.MULTILINE)
        if name not in structs
    ]
    for name, body in structs.items():
        prints.append(f'printf("struct {name}: %zu bytes\\n", sizeof({name}));')
        prints += [
            f'printf("field {name}.{field}: {kind} at %zu\\n", offsetof({name}, {field}));'
            for kind, field in re.findall(r"^  (.*?) (\w+);", body, re.MULTILINE)
        ]
    prints += [
        f'printf("constant {name} = %d\\n", {name});'
        for name in re.findall(r"^ +(TRACERD_\w+)\b", text, re.MULTILINE)
    ]
    Path("probe.c").write_text(f"#include <stdio.h>\nint main(void) {{ {''.join(prints)} }}")
    output_of("gcc", "-include", header, "-aux-info", "prototypes", "-o", "probe", "probe.c")
    facts |= set(output_of("./probe").splitlines())
    prototypes = re.findall(r"/tracerd\.h:.*extern (.*);", Path("prototypes").read_text())
    check_against("c_abi.txt", facts | {f"function {each}" for each in prototypes})


# The agent's own layout, which its header describes, and names that never cross the wire.
NOT_OF_THE_WIRE = {
    "ViewOp",
    *("Region", "kMaxRings", "kChunkCount", "kDictionaryWords", "kMaxRingWords", "kCount"),
    *("kDefaultSources", "kSwitchedSources", "kDefaultPort", "SourceInfo", "unused"),
}
# The other structs may grow at their ends.
FIXED_SIZES = (
    *("Version", "Part", "Header", "RingControl", "Chunk", "WindowSlot", "Window"),
    *("GraphNode", "GraphTensor", "SourceSwitch"),
)
PACKED_WORDS = (
    "PackHead(RecordType::kBegin, 0x123, 0x45, 0x6789abcd, 0xe)",
    "PackEntry(EntryKind::kFrame, 0x1234)",
    "PackTail(0x12345, 0x678)",
    "PackInput(InputKind::kTensor, 0x123, 0x456)",
    "PackValue(ValueKind::kText, 0x123, 0x456)",
    "PackPlace(0x123, 0x456)",
    "PackAttribute(AttributeKind::kText, 0x123, 0x456)",
    "PackCall(0x123, 0x456)",
    "PackInstance(0x123, 0x456)",
    "PackSequence(0x123, 0x456)",
    "SkipScope(3)",
    "PackMember(0x123, 0x456, 2)",
)


def wire_expressions(text):
    """C++ for each number that an agent and a daemon must agree on."""
    yield from PACKED_WORDS
    yield from (f"sizeof({name})" for name in FIXED_SIZES)
    yield from re.findall(r"^inline constexpr (?:u?int\w*|size_t|SourceSet) (\w+)", text, re.M)
    for name, body in re.findall(r"^enum class (\w+) : \w+ {(.*?)}", text, re.M | re.S):
        yield f"sizeof({name})"
        yield from (f"{name}::{value}" for value in re.findall(r"\bk[A-Z]\w*", body))
    for name, body in re.findall(r"^struct (?:alignas\S+ )?(\w+) {(.*?)^};", text, re.M | re.S):
        for field in re.findall(r"^  [^=\n]*? (\w+)(?: = .*|{})?; *$", body, re.M):
            yield from (f"offsetof({name}, {field})", f"sizeof({name}::{field})")


def test_the_wire_abi():
    headers = [
        ROOT / f"proto/{name}.h"
        for name in ("sources", "stored_values", "views", "shm_abi", "handshake")
    ]
    text = re.sub(r"//.*", "", "".join(header.read_text() for header in headers))
    prints = [
        f'printf("{each} = %#llx\\n", static_cast<unsigned long long>({each}));'
        for each in wire_expressions(text)
        if NOT_OF_THE_WIRE.isdisjoint(re.findall(r"\w+", each))
    ]
    Path("probe.cc").write_text(f"""
        #include <cstdio>
        #include "proto/handshake.h"
        using namespace tracerd;
        using namespace tracerd::abi;
        int main() {{
          for (int minor = kAbiVersion.minor; minor >= 0; --minor)
            printf("version %d.%d\\n", kAbiVersion.major, minor);
          printf("run variable %s\\n", FormatRun({{1, 2, 0, 3, 4, {{"name"}}}}).c_str());
          printf("names %s %s %s %s\\n", kRuntimeDirVariable, kRunVariable, kSystemRuntimeDir,
                 kAgentSocket);
          {"".join(prints)}
        }}""")
    output_of("g++", "-std=c++20", "-I", ROOT, "-o", "probe", "probe.cc")
    version, *_ = facts = output_of("./probe").splitlines()

    baseline = FIXTURES / "baselines/wire_abi.txt"
    pinned = baseline.read_text().splitlines()
    if version in pinned:
        assert not sorted({*facts} - {*pinned}), "these are new, so raise the minor version"
    check_against(baseline.name, {*facts})
    assert version in baseline.read_text().splitlines(), "extend the baseline to this version"


def parse_text_format(lines):
    """A protobuf message, as protoc prints it, as a list of keys and values."""
    message = []
    for line in map(str.strip, lines):
        if line == "}":
            break
        key, _, value = line.partition(" ")
        message.append((key.rstrip(":"), parse_text_format(lines) if value == "{" else value))
    return message


def proto_facts(message, scope=""):
    parts = ("message_type", "nested_type", "field", "enum_type", "value", "service", "method")
    oneofs = [dict(value)["name"] for key, value in message if key == "oneof_decl"]
    for kind, part in message:
        if kind not in parts:
            continue
        plain = {key: value for key, value in part if isinstance(value, str)}
        name = scope + "." + plain.pop("name").strip('"')
        if "oneof_index" in plain:
            plain["oneof"] = oneofs[int(plain.pop("oneof_index"))]
        yield " ".join([name, kind, *(f"{key}={value}" for key, value in plain.items())])
        yield from proto_facts(part, name)


def test_the_proto():
    output_of("protoc", "-I", ROOT, "--descriptor_set_out=set", ROOT / "proto/tracerd.proto")
    decode = ("--decode=google.protobuf.FileDescriptorSet", "google/protobuf/descriptor.proto")
    with open("set", "rb") as descriptors:
        text = output_of("protoc", *decode, stdin=descriptors)
    ((_, file),) = parse_text_format(iter(text.splitlines()))
    check_against("proto.txt", set(proto_facts(file, dict(file)["package"].strip('"'))))


def json_facts(value, path):
    """Each key, and the type of its value. In `top` it is a matter of timing which are null."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean"}
    yield path
    if path.startswith("top.processes[]."):
        return
    if value is not None:
        yield f"{path} is {kinds.get(type(value), 'number')}"
    if isinstance(value, dict) and not path.endswith(".notes"):  # Its keys are data.
        for key, member in value.items():
            yield from json_facts(member, f"{path}.{key}")
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict):
            yield from json_facts(item, f"{path}[]")


def test_the_json_keys(start_daemon, spawn):
    facts = set()

    def call(command, *arguments):
        facts.update(json_facts(answer := report(command, *arguments), command))
        return answer

    start_daemon("--flight-recorder")
    environment = {"RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    job = attached(spawn(PYTHON, JOBS / "every_source.py", env=environment))
    capture = call("start", "--record", "shapes,modules,memory,samples")["id"]
    for _ in range(3):
        job.ask("step")
    wait_until(lambda: any(each["samples"] for each in info(so_far(capture))["processes"]))
    for command in ("ps", "stacks", "status", "list"):
        call(command)
    call("top", "--interval", "100ms")
    call("snapshot", "-o", "snapshot.trd")
    call("stop", "-o", "new.trd")
    call("doctor")

    old = FIXTURES / "v1.trd"
    for trace in (old, "new.trd"):
        call("info", trace)
        call("tree", trace)
        for by in (
            ("op", "kernel", "line", "shape") if trace == old else ("module", "node", "sample")
        ):
            call("summary", trace, "--by", by)
    call("explain", old)
    call("diff", old, FIXTURES / "kineto.json")
    call("query", old, "--sql", "SELECT 1 AS one")
    check_against("json_keys.txt", facts)
