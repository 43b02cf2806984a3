"""A typed client of the daemon's gRPC API, for schedulers. It needs ``tracerd[client]``.

proto/tracerd.proto describes each call and field. Times are microseconds.
"""

import dataclasses
import functools
import os
import time
import types
import typing
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

try:
    import grpc
    from google.protobuf import descriptor_pb2, message_factory
except ImportError as missing:
    raise ImportError(
        "tracerd.client needs grpcio and protobuf: pip install 'tracerd[client]'"
    ) from missing

DEFAULT_PORT = 7461

_Record = TypeVar("_Record")
_RETRY_PAUSE_S = 0.2
# These wait for the disk.
_TRD_VERSION = 2  # the newest that this package's tracectl reads
_SAVE_TIMEOUT_S = 600


class Error(Exception):
    """A call failed. ``code`` is gRPC's name for why, such as ``"NOT_FOUND"``."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, kw_only=True)
class Selector:
    """A process must match every field that is set."""

    job: str = ""
    ranks: Sequence[int] = ()
    user: str = ""
    pids: Sequence[int] = ()
    cgroup: str = ""


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    parent_pid: int
    uid: int
    command: str
    job: str
    pod: str
    cgroup: str
    rank: int | None
    world_size: int | None
    steps: int
    step_us: float | None
    capture_ids: list[str]
    worker: str = ""


@dataclass(frozen=True)
class RefusedProcess:
    process: Process
    reason: str


@dataclass(frozen=True)
class Capture:
    id: str
    key: str
    host: str
    job: str
    owner_uid: int | None
    state: Literal["waiting", "recording", "finishing", "finished", "incomplete"]
    sources: list[str]
    start_us: int
    duration_us: int
    processes: int
    events: int
    lost: int
    bytes: int
    trigger: str
    end_reason: str
    warnings: list[str]
    source_notes: dict[str, str]


@dataclass(frozen=True)
class Status:
    version: str
    host: str
    caller: str
    is_operator: bool
    uptime_us: int
    processes: int
    stored_captures: int
    stored_bytes: int
    free_bytes: int
    has_flight_recorder: bool
    running: list[Capture]
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int


@dataclass(frozen=True)
class Thread:
    tid: int
    name: str
    is_running: bool
    holds_gil: bool
    frames: list[Frame]


@dataclass(frozen=True)
class Stacks:
    process: Process
    threads: list[Thread]
    trouble: str


@dataclass(frozen=True)
class Activity:
    process: Process
    steps_per_second: float | None
    step_us: float | None
    data_wait_share: float | None
    gpu_percent: float | None
    cpu_percent: float | None
    resident_bytes: int
    open_spans: list[str]
    frame: Frame | None
    stalled_us: int


@dataclass(frozen=True)
class Incident:
    id: int
    time_us: int
    host: str
    job: str
    user: str
    uid: int
    trigger: str
    reason: str
    headline: str
    snapshot: str


@dataclass(frozen=True)
class Loss:
    cause: str
    time_us: int
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Totals:
    wall_us: int
    work_us: int
    lost_us: int
    steps: int
    causes: list[Loss]


@dataclass(frozen=True)
class Rank:
    rank: int | None
    totals: Totals
    lag: float


@dataclass(frozen=True)
class Period:
    start_us: int
    end_us: int
    totals: Totals


@dataclass(frozen=True)
class Job:
    job: str
    user: str
    uid: int
    command: str
    start_us: int
    end_us: int
    ending: str
    steps: int
    wall_us: int
    lost_us: int
    goodput: float
    top: Loss | None
    incident_count: int
    ranks: list[Rank]
    lines: list[Loss]
    course: list[Period]
    incidents: list[Incident]


@functools.cache
def _methods() -> dict[str, tuple[Any, Any, bool]]:
    """By name: the classes of its request and response, and whether it streams."""
    descriptor = Path(__file__).with_name("tracerd.desc").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(descriptor).file
    classes = message_factory.GetMessages([file])
    return {
        m.name: (classes[m.input_type[1:]], classes[m.output_type[1:]], m.server_streaming)
        for m in file.service[0].method
    }


def _convert(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is list:
        return [_convert(typing.get_args(kind)[0], item) for item in value]
    if typing.get_origin(kind) is dict:
        return dict(value)
    return (
        _read(kind, value) if isinstance(kind, type) and dataclasses.is_dataclass(kind) else value
    )


def _read(record: type[_Record], message: Any) -> _Record:
    values: dict[str, Any] = {}
    for name, kind in record.__annotations__.items():
        value = getattr(message, name)
        if isinstance(kind, types.UnionType):
            values[name] = _convert(kind.__args__[0], value) if message.HasField(name) else None
        elif names := message.DESCRIPTOR.fields_by_name[name].enum_type:
            values[name] = names.values_by_number[value].name.partition("_")[2].lower()
        else:
            values[name] = _convert(kind, value)
    return record(**values)


def _local_address(runtime_dir: str | os.PathLike[str] | None) -> str:
    chosen = runtime_dir or os.environ.get("TRACERD_RUNTIME_DIR")
    if not chosen:
        # Anyone can make a directory in /tmp.
        own = Path(f"/tmp/tracerd-{os.geteuid()}/control.sock")
        chosen = (
            own.parent if own.exists() and own.stat().st_uid == os.geteuid() else "/run/tracerd"
        )
    return "unix:" + urllib.parse.quote(str(Path(chosen, "control.sock").absolute()))


def _credentials(tls_dir: str | os.PathLike[str] | None) -> Any:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folder = Path(tls_dir or os.environ.get("TRACERD_TLS_DIR") or config / "tracerd/tls")
    files = ((folder / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
    return grpc.ssl_channel_credentials(*files)


class Client:
    """One daemon: this host's, or ``host`` over mutual TLS. Threads may share it.

    A call whose connection breaks is repeated for up to ``timeout_s``; each is safe to repeat.
    ``server_name`` is the name in the daemon's certificate, if that is not ``host``.
    """

    def __init__(
        self,
        host: str | None = None,
        *,
        tls_dir: str | os.PathLike[str] | None = None,
        server_name: str | None = None,
        runtime_dir: str | os.PathLike[str] | None = None,
        timeout_s: float = 15,
    ) -> None:
        self._timeout_s = timeout_s
        options: dict[str, int | str] = {
            "grpc.enable_http_proxy": 0,
            "grpc.initial_reconnect_backoff_ms": 200,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        if host is None:
            self._channel = grpc.insecure_channel(_local_address(runtime_dir), [*options.items()])
            return
        # Pings find a host that dies in the middle of a long call.
        for name in ("grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms"):
            options[name] = max(1000, int(timeout_s * 500))
        options["grpc.http2.max_pings_without_data"] = 0
        if server_name:
            options["grpc.ssl_target_name_override"] = server_name
        address = host if ":" in host and not host.endswith("]") else f"{host}:{DEFAULT_PORT}"
        self._channel = grpc.secure_channel(address, _credentials(tls_dir), [*options.items()])

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def status(self) -> Status:
        return _read(Status, self._call("GetStatus"))

    def processes(self, selector: Selector | None = None) -> list[Process]:
        response = self._call("ListProcesses", selector=selector)
        return [_read(Process, process) for process in response.processes]

    def refused(self, selector: Selector | None = None) -> list[RefusedProcess]:
        """The running processes whose agents the daemon cannot record."""
        response = self._call("ListProcesses", selector=selector)
        return [_read(RefusedProcess, each) for each in response.refused]

    def start(
        self,
        selector: Selector | None = None,
        *,
        sources: Sequence[str] = (),
        key: str | None = None,
        start_at_us: int = 0,
        duration_us: int = 0,
        first_step: int = 0,
        skip_steps: int = 0,
        steps: int = 0,
        step_on: str = "",
        max_bytes: int = 0,
        sample_rate_hz: int = 0,
        wait_for_processes: bool = False,
    ) -> Capture:
        """Give each host the same ``key`` and ``first_step``, and all record the same steps."""
        response = self._call(
            "StartCapture",
            selector=selector,
            sources=sources.split(",") if isinstance(sources, str) else sources,
            key=key or uuid.uuid4().hex,
            start_at_us=start_at_us,
            duration_us=duration_us,
            first_step=first_step,
            skip_steps=skip_steps,
            steps=steps,
            step_on=step_on,
            max_bytes=max_bytes,
            sample_rate_hz=sample_rate_hz,
            wait_for_processes=wait_for_processes,
        )
        return _read(Capture, response)

    def stop(self, capture_id: str) -> Capture:
        """Returns once the trace is on the daemon's disk."""
        fields = {"id": capture_id, "newest_format": _TRD_VERSION}
        return _read(Capture, self._call("StopCapture", _SAVE_TIMEOUT_S, **fields).capture)

    def snapshot(self, selector: Selector | None = None, *, key: str | None = None) -> Capture:
        key = key or uuid.uuid4().hex
        fields = {"selector": selector, "key": key, "newest_format": _TRD_VERSION}
        return _read(Capture, self._call("TakeSnapshot", _SAVE_TIMEOUT_S, **fields))

    def captures(self) -> list[Capture]:
        """Newest first."""
        pages = [self._call("ListCaptures")]
        while pages[-1].next_page_token:
            pages.append(self._call("ListCaptures", page_token=pages[-1].next_page_token))
        return [_read(Capture, capture) for page in pages for capture in page.captures]

    def download(self, capture_id: str, path: str | os.PathLike[str]) -> Path:
        """Writes a ``.trd`` file, whole or not at all. It resumes if the connection breaks."""
        target = Path(path)
        unfinished = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            with unfinished.open("xb") as file:

                def fetch_the_rest() -> None:
                    for piece in self._send(
                        "DownloadTrace",
                        None,
                        id=capture_id,
                        offset=file.tell(),
                        newest_format=_TRD_VERSION,
                    ):
                        file.write(piece.data)

                self._retry(fetch_the_rest, progress=file.tell)
            return unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def delete(self, capture_id: str) -> None:
        self._call("DeleteCapture", id=capture_id)

    def stacks(self, selector: Selector | None = None, *, native: bool = False) -> list[Stacks]:
        def ask() -> list[Stacks]:
            stream = self._send("GetStacks", _SAVE_TIMEOUT_S, selector=selector, native=native)
            return [_read(Stacks, stacks) for stacks in stream]

        return self._retry(ask)

    def watch(
        self, selector: Selector | None = None, *, period_us: int = 0
    ) -> Iterator[list[Activity]]:
        """What the processes are doing, again and again."""
        stream = self._send("WatchActivity", None, selector=selector, period_us=period_us)
        try:
            for update in stream:
                yield [_read(Activity, each) for each in update.processes]
        except grpc.RpcError as error:
            raise Error(error.code().name, error.details()) from None
        finally:
            stream.cancel()

    def jobs(self, selector: Selector | None = None, *, since_us: int = 0) -> list[Job]:
        """This host's running and past jobs, the one that lost the most time first."""

        def ask() -> list[Job]:
            stream = self._send("ListJobs", _SAVE_TIMEOUT_S, selector=selector, since_us=since_us)
            return [_read(Job, job) for job in stream]

        return self._retry(ask)

    def incidents(
        self, selector: Selector | None = None, *, after_id: int | None = None
    ) -> Iterator[Incident]:
        """Each incident from this call on, or since ``after_id``, also across a restart."""

        def begin() -> Any:
            nonlocal after_id
            stream = self._send("WatchIncidents", None, selector=selector, after_id=after_id)
            metadata = dict(stream.initial_metadata() or ())
            if "after-id" not in metadata:
                raise stream.exception()
            after_id = int(metadata["after-id"])
            return stream

        def follow(stream: Any) -> Iterator[Incident]:
            nonlocal after_id
            while True:
                try:
                    for incident in stream:
                        after_id = incident.id
                        yield _read(Incident, incident)
                except grpc.RpcError:
                    time.sleep(_RETRY_PAUSE_S)  # the next call says whether it will pass
                finally:
                    stream.cancel()
                stream = self._retry(begin)

        return follow(self._retry(begin))

    def _send(self, name: str, timeout_s: float | None, **fields: Any) -> Any:
        request, response, streams = _methods()[name]
        if selector := fields.pop("selector", None):
            fields["selector"] = dataclasses.asdict(selector)
        connect = self._channel.unary_stream if streams else self._channel.unary_unary
        method = connect(
            f"/tracerd.v1.Tracer/{name}", request.SerializeToString, response.FromString
        )
        return method(request(**fields), timeout=timeout_s)

    def _call(self, name: str, timeout_s: float | None = None, /, **fields: Any) -> Any:
        return self._retry(lambda: self._send(name, timeout_s or self._timeout_s, **fields))

    def _retry(self, attempt: Callable[[], _Record], progress: Callable[[], int] = int) -> _Record:
        reached, since = progress(), time.monotonic()
        while True:
            try:
                return attempt()
            except grpc.RpcError as error:
                if progress() != reached:
                    reached, since = progress(), time.monotonic()
                has_broken = error.code().name in ("UNAVAILABLE", "CANCELLED")
                if not has_broken or time.monotonic() - since > self._timeout_s:
                    raise Error(error.code().name, error.details()) from None
            time.sleep(_RETRY_PAUSE_S)
