"""Experiment files, and the parts that need no hosts."""

from pathlib import Path

import pytest

from .. import HighwayError, experiment, plots, profile, report
from ..results import Results, Run
from .harness import EXPERIMENTS

START = 'pairs = ["quiche"]\n'


def load(folder: Path, text: str, quick: bool = False, *overrides: str) -> experiment.Experiment:
    (folder / "e.toml").write_bytes(text.encode())
    return experiment.load(folder / "e.toml", quick, overrides=overrides)


def test_the_checked_in_experiments_are_valid() -> None:
    counts = {path.stem: len(list(experiment.load(path).jobs())) for path in EXPERIMENTS.glob("*.toml")}
    assert counts["highway-03-matrix"] == (6 * 6 + 3) * 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repetitons = 3", "e.toml:2: repetitons: unknown key; did you mean repetitions?"),
        ("\n# size\nsize = '8 gigs'", "e.toml:4: size: expected a size"),
        ("repetitions = true", "e.toml:2: repetitions: expected a whole number"),
        ('about = """\nsize = 1\n[link]\n"""\nsize = 0', "e.toml:6: size: must be at least"),
        ("[link]\nrate = '1Gbit'\nloss = '120%'", "e.toml:4: link.loss: 120% is too much"),
        ("[link]\nrate = '1Gbit'", 'e.toml:3: link.rate: an emulated link needs hosts.kind = "namespaces"'),
        ("[lnk]", "e.toml:2: lnk: unknown key"),
        ("[sweep]\nsize = [\n'1M',\n'x']", "e.toml:3: sweep.size: expected a size"),
        ("sweep.size = '1M'", "e.toml:2: sweep.size: expected a list"),
        ("sweep.size = ['1M', '1M']", "e.toml:2: sweep.size: 1M is there twice"),
        (
            "[variants.a.b]\nclient.cpu = [1]",
            "e.toml:3: variants.a.b.client.cpu: unknown key; did you mean client.cpus",
        ),
        ("[variants.client.b]", "e.toml:2: variants.client.b: the results use the name client"),
        ("[quick]\nsize = -1", "e.toml:3: size: expected a size"),
        ("clients = ['qinn']\nservers = ['quinn']", "e.toml:2: clients: no implementation is called qinn; did you"),
        ("implementations.quiche = 'nowhere'", "has no executable run-client.sh"),
        ("client.pre = ['none.sh']", "none.sh is not an executable file"),
        ("both.sysctl.'../x' = 1", "e.toml:2: both.sysctl.../x: this is not a sysctl's name"),
        ("hosts.kind = 'ssh'", "e.toml:2: hosts.kind: ssh needs hosts."),
        ("hosts.client.ssh = '-oProxyCommand=x'", "e.toml:2: hosts.client.ssh: expected a name"),
        ("[[plot]]\n[[plot]]\nx = 'speed'", "e.toml:4: plot.2.x: nothing is called speed"),
        ("[[plot]]\n[plot.only]\npair = 'quinn'", "e.toml:4: plot.1.only.pair: no run has quinn"),
        ("[[plot]]\nkind = 'breakdown'", "e.toml:2: plot.1: client.perf needs perf among the collectors"),
        ("size = = 1", "line 2"),
    ],
)
def test_a_mistake_is_named_with_its_key_and_line(tmp_path: Path, text: str, message: str) -> None:
    with pytest.raises(HighwayError) as raised:
        load(tmp_path, START + text)
    assert message in str(raised.value)


def test_a_file_from_windows_is_read_alike(tmp_path: Path) -> None:
    assert load(tmp_path, '\ufeffpairs = ["quiche"]\r\nsize = "2.5M"\r\n').settings["size"] == 5 << 19
    with pytest.raises(HighwayError, match=r"e\.toml:3: size"):
        load(tmp_path, '\ufeffpairs = ["quiche"]\r\n\r\nsize = "x"\r\n')


def test_later_layers_win_and_repetitions_interleave(tmp_path: Path) -> None:
    text = """
        pairs = ["quiche", "quinn:aioquic"]
        size_limit.aioquic = "1K"
        build.quinn = "native"
        client.env.A = 1
        both.env.A = 2
        sweep.both.env.B = [true, 0.5]
        quick = { repetitions = 2, size = "1M" }
    """
    jobs = list(load(tmp_path, text, True, "size=3M").jobs())
    assert [job.repetition for job in jobs] == [1, 1, 1, 1, 2, 2, 2, 2]
    assert [job.settings["size"] for job in jobs[:4]] == [3 << 20, 3 << 20, 1024, 1024]
    assert jobs[3].labels == {"pair": "quinn:aioquic", "client": "quinn", "server": "aioquic", "B": "0.5"}
    assert [jobs[0].settings[key] for key in ("client.env.A", "server.env.A", "server.env.B")] == ["1", "2", "true"]
    assert [jobs[3].settings.get(f"{side}.env.BUILD") for side in ("client", "server")] == ["native", None]


def test_set_can_leave_out_what_a_plot_names() -> None:
    narrowed = experiment.load(EXPERIMENTS / "highway-03-matrix.toml", overrides=["clients=['quinn']", "pairs=[]"])
    assert len(narrowed.pairs) == 6


def test_a_kernel_copy_belongs_to_its_caller() -> None:
    kernel = "([kernel.kallsyms])"
    stacks = [
        [f"rep_movs_alternative {kernel}", f"udp_recvmsg {kernel}", "recvmmsg (/lib/libc.so.6)"],
        [f"rep_movs_alternative {kernel}", f"tcp_sendmsg {kernel}", f"vfs_write {kernel}"],
        [f"rep_movs_alternative {kernel}", f"vfs_write {kernel}", "revquic_apps::net::poll (/bin/a)"],
        ["aes_gcm_dec_update_vaes_avx2 (/bin/a)"],
        ["[unknown] (/lib/libcrypto.so.3)"],
        ["quiche::Connection<F>::recv_single (/bin/a)"],
        ["__memmove_avx_unaligned_erms (/lib/libc.so.6)"],
        ["mystery (/home/quic/a)"],
    ]
    shares, _ = profile.summarise("".join("\n" + "".join(f"\t  ff01 {f}\n" for f in stack) for stack in stacks))
    in_eighths = {"packet_io": 2, "crypto": 2, "connection": 1, "file_io": 1, "memory": 1, "other": 1}
    assert shares == {name: 12.5 * count for name, count in in_eighths.items()} | {
        "samples": 8,
        "copies_over_crypto": 50,
    }


def test_a_plot_keeps_apart_what_it_does_not_name(tmp_path: Path) -> None:
    pair = {"pair": "a", "client": "a", "server": "a"}
    runs = [Run(pair | {"size": "1M", "cc": "$x"}, 1, metrics={"goodput": value}) for value in (1, 2, 9)]
    runs += [Run(pair | {"size": "1M", "cc": "y"}, 1, "failed")]
    plot = {"kind": "box", "title": "", "metric": "goodput", "x": "size", "series": None}
    assert plots.draw(plot, runs, tmp_path / "p.svg") == [["Median, by size", "1M"], ["$x", "2"], ["y", "failed"]]


def test_the_likely_limit() -> None:
    figures = {"goodput": 900.0, "client.cpu_percent": 40.0, "server.cpu_percent": 97.0}
    assert report.limit(figures, 1e9) == "the link"
    assert report.limit(figures, None) == "server CPU"
    assert report.limit(figures | {"server.cpu_percent": 50, "client.drops": 7}, 1e10) == "receive buffer"


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "has format 2"), ('{"format": 1', "is damaged")])
def test_unreadable_results_are_refused(tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(HighwayError, match=message):
        Results.load(tmp_path)
