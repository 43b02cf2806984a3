"""Users, certificates, hosts and gRPC stubs, for the tests of the service."""

import contextlib
import functools
import importlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import grpc
import pytest

from harness import PATIENCE_S, ROOT

ALICE, BOB, CAROL = 60101, 60102, 60103

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for users and namespaces")


def shell(*command, **options):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_user(uid, *groups):
    """Options for subprocess."""
    return {"user": uid, "group": uid, "extra_groups": list(groups)}


def make_certificates(*flags, directory="ca"):
    shell(ROOT / "deploy/tracerd-test-ca", directory, *flags)
    return Path(directory).resolve()


def port_of(daemon, what="gRPC"):
    return int(re.findall(rf"serving {what} on \S+:(\d+)", daemon.log.read_text())[-1])


@contextlib.contextmanager
def reserved_port():
    """A port that a daemon can listen on again and again, and that nothing else is given."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def ranks_held():
    """Holds reduce_for_ever.py, so that no rank runs past the step that `start` chooses."""
    (hold := Path("hold")).touch()
    try:
        yield
    finally:
        hold.unlink()


@functools.cache
def generated():
    """The messages and the stub that protoc makes from the .proto alone."""
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(ROOT / "proto/tracerd.proto", f"{folder}/service.proto")
        plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"
        shell("protoc", "-I", folder, "--python_out", folder, "--grpc_out", folder, plugin, source)
        sys.path.append(folder)
        messages, stubs = map(importlib.import_module, ("service_pb2", "service_pb2_grpc"))
        sys.path.remove(folder)
    return messages, stubs.TracerStub


@contextlib.contextmanager
def effective_user(uid):
    before = os.geteuid()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(before)


def _connect_as(uid, channel):
    """That user may be unable to read this checkout, so nothing here may import a module."""
    is_ready = threading.Event()

    def watch(state):
        if state is grpc.ChannelConnectivity.READY:
            is_ready.set()

    with effective_user(uid):
        channel.subscribe(watch, try_to_connect=True)
        assert is_ready.wait(PATIENCE_S), "the daemon took no connection"
    channel.unsubscribe(watch)


class Caller:
    """`caller.StartCapture(steps=2)` makes that call, on a connection of its own."""

    def __init__(self, uid=None, port=None, tls=None, options=()):
        generated()  # Before threads can share this caller, and each generate it.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), *options]
        if port is None:
            target = f"unix:{os.environ['TRACERD_RUNTIME_DIR']}/control.sock"
            self.channel = grpc.insecure_channel(target, options)
            _connect_as(os.geteuid() if uid is None else uid, self.channel)
        elif tls is None:
            self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        else:
            files = (tls / name for name in ("ca.crt", "tls.key", "tls.crt"))
            credentials = grpc.ssl_channel_credentials(
                *(f.read_bytes() if f.exists() else None for f in files)
            )
            self.channel = grpc.secure_channel(f"127.0.0.1:{port}", credentials, options)

    def __getattr__(self, name):
        messages, stub = generated()
        method = messages.DESCRIPTOR.services_by_name["Tracer"].methods_by_name[name]
        request = getattr(messages, method.input_type.name)
        call = getattr(stub(self.channel), name)
        return lambda **fields: call(request(**fields), timeout=PATIENCE_S)

    def code_of(self, name, **fields):
        try:
            result = getattr(self, name)(**fields)
            if hasattr(result, "cancel"):
                next(result)
                result.cancel()
        except grpc.RpcError as error:
            return error.code().name
        return "OK"


def rpc_names():
    return set(generated()[0].DESCRIPTOR.services_by_name["Tracer"].methods_by_name)


class Host:
    """A network and a host name of its own, which last as long as `spawn`'s processes."""

    def __init__(self, spawn, name):
        script = 'echo "$0" >/proc/sys/kernel/hostname && ip link set lo up && echo && exec cat'
        self.holder = spawn("unshare", "--net", "--uts", "sh", "-c", script, name)
        self.holder.read()
        self.enter = ("nsenter", "--target", str(self.holder.pid), "--net", "--uts")

    def ip(self, *commands):
        shell(*self.enter, "ip", "-batch", "-", input="\n".join(commands) + "\n")
