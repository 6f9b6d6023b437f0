"""Two "machines" and a third that manages them: three namespaces, with sshd and throw-away keys in two."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from .. import BUILT, ROOT, SIDES
from ..host import Host
from .harness import MOCK, command, run, script, stored_runs, wait_until

pytestmark = pytest.mark.full
SSHD = BUILT / "sshd"


def join(one: Host, other: Host, name: str, network: int) -> None:
    one.run("ip", "link", "add", name, "type", "veth", "peer", "name", name, "netns", other.pid)
    for number, host in enumerate((one, other), start=1):
        host.run("ip", "address", "add", f"198.18.{network}.{number}/24", "dev", name)
        host.run("ip", "link", "set", name, "up")


def start_sshd(host: Host, folder: Path, address: str) -> None:
    """Private mounts give sshd its user and folder, and hide the manager's files from the machine."""
    host.run("mount", "--bind", folder / "passwd", "/etc/passwd")
    host.run("sh", "-c", "mount -t tmpfs none /run && mkdir /run/sshd")
    options = {"ListenAddress": address, "HostKey": folder / "host", "AuthorizedKeysFile": folder / "user.pub"}
    options |= {"AuthenticationMethods": "publickey", "StrictModes": "no", "PidFile": "none"}
    argv = [f"{SSHD}/usr/sbin/sshd", "-De", "-f", "/dev/null", *(f"-o{key}={value}" for key, value in options.items())]
    # Newer versions keep parts of the server in programs of their own.
    for option, name in (("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")):
        argv += [f"-o{option}={path}" for path in SSHD.glob(f"usr/lib/openssh/{name}")]
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, SSHD.glob("usr/lib/*-linux-gnu")))}
    assert host.call("await_port", host.call("start", argv, variables, "/", "/run/log", [], held=False), 22) is None
    host.run("mount", "-t", "tmpfs", "none", BUILT / "implementations")


@pytest.fixture
def machines(tmp_path: Path) -> Iterator[dict[str, Host]]:
    assert os.geteuid() == 0, "sshd needs root"
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "known").write_text("* " + (tmp_path / "host.pub").read_text())
    (tmp_path / "passwd").write_text(f"root:*:0:0::{tmp_path}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
    (tmp_path / "ssh").write_text(
        f"IdentityFile {tmp_path}/user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {tmp_path}/known\n"
    )
    (tmp_path / "hosts.toml").write_text(f"""
        [hosts]
        kind = "ssh"
        ssh_options = ["-F", "{tmp_path}/ssh"]
        client = {{ ssh = "root@198.18.1.2", interface = "data0" }}
        server = {{ ssh = "root@198.18.2.2", interface = "data0", address = "198.18.3.2" }}
    """)
    with ExitStack() as stack:
        unshare = ["unshare", "--net", "--mount"]
        hosts = {name: stack.enter_context(closing(Host(name, unshare))) for name in ("manager", *SIDES)}
        for network, side in enumerate(SIDES, start=1):
            join(hosts["manager"], hosts[side], f"to-{side}", network)
            start_sshd(hosts[side], tmp_path, f"198.18.{network}.2")
        join(hosts["client"], hosts["server"], "data0", 3)
        yield hosts


def on_manager(machines: dict[str, Host], folder: Path, text: str) -> list[str]:
    enter = ["nsenter", f"--target={machines['manager'].pid}", "--net"]
    return enter + command(folder, text, f"--hosts={folder}/hosts.toml")


def settings(host: Host) -> str:
    return host.run("sh", "-c", "ethtool --show-offload data0; cat /proc/sys/net/ipv4/ip_default_ttl")


def test_a_download_between_two_machines(machines: dict[str, Host], tmp_path: Path) -> None:
    script(tmp_path / "pre.sh", 'ethtool --show-offload "$INTERFACE" >"$LOGS/offloads"')
    text = """
        pairs = ["tcp-tls"]
        size = "4M"
        repetitions = 1
        [both]
        receive_buffer = "1M"
        offloads = ["gro"]
        pre = ["pre.sh"]
        sysctl.net.ipv4.ip_default_ttl = 9
    """
    before = settings(machines["client"])
    argv = on_manager(machines, tmp_path, text)
    for extra in (["--set=pairs=['revquic-v1']", "--set=both.env.BUILD=debug"], []):
        ended = run([*argv, "--overwrite", *extra])
        assert ended.returncode == 0, ended.stdout + ended.stderr
        (each,) = stored_runs(tmp_path)
        assert each["metrics"]["client.rx_bytes"] > 4 << 20
        assert each["metrics"].get("client.receive_buffer") == (1 << 20 if extra else None)
        assert "generic-receive-offload: on" in (tmp_path / "out/test/runs/00001/client/offloads").read_text()
        assert settings(machines["client"]) == before


def test_machines_restore_themselves_when_the_manager_dies(machines: dict[str, Host], tmp_path: Path) -> None:
    text = f'{MOCK}\nboth = {{ offloads = [], env = {{ FAULT = "hang", MARKS = "{tmp_path}" }} }}'
    before = [settings(machines[side]) for side in SIDES]
    with subprocess.Popen(on_manager(machines, tmp_path, text), cwd=ROOT) as framework:
        wait_until(lambda: (tmp_path / "client.pid").exists() or framework.poll() is not None)
        assert settings(machines["server"]) != before[1]
        framework.kill()
    wait_until(lambda: [settings(machines[side]) for side in SIDES] == before)
