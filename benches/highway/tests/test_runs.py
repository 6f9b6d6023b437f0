"""Whole experiments. Each makes its own namespaces, or stays on loopback."""

import csv
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from .. import ROOT
from ..host import Host
from .harness import EXPERIMENTS, MOCK, command, measure, run, script, stored_runs, wait_until

DEBUG = 'both.env.BUILD = "debug"\nrepetitions = 1\nhosts.kind = "namespaces"\n'


def test_the_tiny_experiment(tmp_path: Path) -> None:
    runs = measure(tmp_path, (EXPERIMENTS / "tiny.toml").read_text())
    assert len(runs) == 8
    for each in runs:
        metrics = each["metrics"]
        assert metrics["server.packets_sent"] > each["size"] / 1472
        assert metrics["client.rx_bytes"] > each["size"]
        assert 0 < metrics["client.acks_sent"] <= metrics["client.packets_sent"] + 2
        assert 0 < metrics["server.cpu_percent"] < 150
        if each["labels"]["path"] == "lossy":
            assert metrics["goodput"] < 100
            assert metrics["client.in_order_percent"] < 99
    with (tmp_path / "out/test/results.csv").open() as file:
        assert [float(row["goodput"]) for row in csv.DictReader(file)] == [each["metrics"]["goodput"] for each in runs]
    for name in ("1-box", "2-heatmap"):
        assert f'<img src="test/plots/{name}.svg"' in (tmp_path / "out/index.html").read_text()
        assert ElementTree.parse(tmp_path / f"out/test/plots/{name}.svg").getroot().tag.endswith("svg")


def test_the_link_holds_tcp_to_its_rate_and_delay(tmp_path: Path) -> None:
    text = """
        pairs = ["tcp-tls"]
        size = "256K"
        repetitions = 1
        hosts.kind = "namespaces"
        [variants.path]
        rate.link = { rate = "10Mbit" }
        both.link = { rate = "10Mbit", delay = "50ms", queue = "500ms", reorder = "1%" }
    """
    shaped, delayed = measure(tmp_path, text)
    assert shaped["emulator"] == "tbf"
    assert shaped["metrics"]["goodput"] < 10
    assert delayed["metrics"]["seconds"] > 0.2 + 3 * 0.1


def test_socket_settings_reach_the_program(tmp_path: Path) -> None:
    text = """
        pairs = ["revquic-v1"]
        size = "1M"
        collectors = ["interface", "packets"]
        client.receive_buffer = "100K"
        [variants.sender]
        offloaded = {}
        segmented.server.offloads = []
        unbatched.both.batching = false
    """
    offloaded, *singly = (each["metrics"] for each in measure(tmp_path, DEBUG + text))
    assert offloaded["client.receive_buffer"] == 102400
    assert offloaded["client.rx_bytes"] / offloaded["client.rx_packets"] > 1514
    for metrics in singly:
        assert metrics["client.rx_bytes"] / metrics["client.rx_packets"] <= 1514


def test_failures_are_recorded_and_followed_by_the_post_scripts(tmp_path: Path) -> None:
    faults = {
        "damage": ("failed", "arrived damaged"),
        "no-file": ("failed", "saved no file"),
        "exit": ("failed", "client exited with 3"),
        "server-dies": ("failed", "server exited with 1: no <b>luck</b>"),
        "unsupported": ("unsupported", "server exited with 127"),
        "bad-time": ("failed", "time.json"),
        "pre": ("failed", "pre.sh exited with 1"),
        "post": ("failed", "post.sh exited with 1"),
        "hang": ("failed", "not done after 0.2 s"),
        "own-time": ("ok", ""),
    }
    script(tmp_path / "pre.sh", '[ "$FAULT" != pre ]')
    script(tmp_path / "post.sh", 'echo "$ROLE" >"$LOGS/post"; [ "$FAULT" != post ]')
    text = 'repetitions = 1\nserver.pre = ["pre.sh"]\nserver.post = ["post.sh"]\n'
    text += "".join(f'variants.fault.{name}.both.env.FAULT = "{name}"\n' for name in faults)
    runs = measure(tmp_path, MOCK + text + 'variants.fault.hang.timeout = "200ms"', status=1)
    for each, (status, error) in zip(runs, faults.values(), strict=True):
        assert (each["status"], bool(each["metrics"])) == (status, status == "ok")
        assert error in each["error"]
        assert (tmp_path / "out/test" / each["logs"] / "server/post").read_text() == "server\n"
    assert runs[-1]["metrics"]["goodput"] == pytest.approx(65536 * 8 / 1000)
    assert "no &lt;b&gt;luck" in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_experiment_cleans_up_and_resumes(tmp_path: Path, number: int) -> None:
    """The whole framework runs in a namespace of the test's, whose settings stand for the machine's."""
    setting = "/proc/sys/net/ipv4/ip_default_ttl"
    script(tmp_path / "post.sh", f'cat {setting} >>"$MARKS/post"')
    (tmp_path / "scratch").mkdir()
    text = f"""{MOCK}
        repetitions = 1
        hosts.scratch = "{tmp_path}/scratch"
        both.env.MARKS = "{tmp_path}"
        server.sysctl.net.ipv4.ip_default_ttl = 9
        server.post = ["post.sh"]
        sweep.both.env.FAULT = ["none", "hang"]
    """
    machine = Host("test", ["unshare", "--net", "--user", "--map-root-user"])
    try:
        machine.run("ip", "link", "set", "lo", "up")
        enter = ["nsenter", f"--target={machine.pid}", "--user", "--net", "--preserve-credentials"]
        with subprocess.Popen(enter + command(tmp_path, text), cwd=ROOT) as framework:
            wait_until(lambda: (tmp_path / "client.pid").exists() or framework.poll() is not None)
            assert machine.call("read", setting) == "9\n"
            framework.send_signal(number)
        assert framework.returncode == (130 if number == signal.SIGINT else -number)
        if number == signal.SIGKILL:
            wait_until(lambda: not any((tmp_path / "scratch").iterdir()))
        assert not any((tmp_path / "scratch").iterdir())
        assert machine.call("read", setting) == "64\n"
    finally:
        machine.close()
    assert (tmp_path / "post").read_text() == "9\n9\n"
    for side in ("client", "server"):
        stat = Path("/proc", (tmp_path / f"{side}.pid").read_text().strip(), "stat")
        assert not stat.exists() or ") Z " in stat.read_text()

    if number == signal.SIGINT:
        (first,) = stored_runs(tmp_path)
        (tmp_path / "go-on").touch()
        alone = ["unshare", "--net", "--user", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        assert "--resume or --overwrite" in run(alone + command(tmp_path, text)).stderr
        assert "other configuration" in run(alone + command(tmp_path, text, "--resume", "--set=size=1K")).stderr
        assert run(alone + command(tmp_path, text, "--resume")).returncode == 0
        assert [each == first for each in stored_runs(tmp_path)] == [True, False]


@pytest.mark.full
def test_a_set_up_script_has_a_python_environment_of_its_own(tmp_path: Path) -> None:
    shutil.copytree(Path(__file__).with_name("mock"), tmp_path / "mock")
    script(tmp_path / "mock/setup-env.sh", "command -v pip3 >>set-up")
    script(tmp_path / "pre.sh", 'command -v pip3 >"$LOGS/pip"')
    measure(tmp_path, 'implementations.mock = "mock"\npairs = ["mock"]\nsize = "1K"\nserver.pre = ["pre.sh"]')
    (pip,) = (tmp_path / "mock/set-up").read_text().splitlines()
    assert "/highway-" in pip and not Path(pip).exists()
    assert (tmp_path / "out/test/runs/00001/server/pip").read_text().strip() == pip


@pytest.mark.full
def test_every_implementation_talks_to_revquic(tmp_path: Path) -> None:
    peers = ("quiche", "quinn", "ngtcp2", "quic-go", "aioquic")
    text = 'size = "3M"\nrepetitions = 1\nhosts.kind = "namespaces"\n'
    for role, pairs in (("client", [f"revquic-v1:{p}" for p in peers]), ("server", [f"{p}:revquic-v1" for p in peers])):
        runs = measure(tmp_path, f'{text}pairs = {pairs}\n{role}.env.BUILD = "debug"', "--overwrite")
        assert len(runs) == len(peers)


@pytest.mark.full
def test_perf_qlog_and_capture(tmp_path: Path) -> None:
    text = 'pairs = ["revquic-v1"]\nsize = "32M"\ncollectors = ["perf", "qlog", "capture"]'
    (each,) = measure(tmp_path, DEBUG + text)
    assert not each["notes"]
    for name in ("packet_io", "crypto", "connection", "file_io"):
        assert each["metrics"][f"client.perf.{name}"] > 0
    logs = tmp_path / "out/test" / each["logs"]
    assert (logs / "client/capture.pcap").stat().st_size > 1 << 20
    assert "TRAFFIC_SECRET" in (logs / "client/keys.log").read_text()
    assert list((logs / "server/qlog").iterdir())
