"""An experiment's file: its keys, their checks, and the runs that it asks for."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import BUILT, SIDES, HighwayError, document, metrics, values
from .document import Entry
from .values import Reader, list_of, one_of, suggest, text, word

Settings = dict[str, Any]
COLLECTORS = ("goodput", "cpu", "drops", "interface", "packets", "stats", "perf", "qlog", "capture")
SHIPPED = ["revquic", "revquic-v1", "revquic-v2", "revquic-reverso"]
SHIPPED += ["quiche", "quinn", "ngtcp2", "quic-go", "aioquic", "tcp-tls"]
# With their names in ethtool.
OFFLOADS = {
    "gso": ["generic-segmentation-offload"],
    "gro": ["generic-receive-offload"],
    "tso": ["tx-tcp-segmentation", "tx-tcp6-segmentation"],
    "uso": ["tx-udp-segmentation"],
}
MAX_RUNS = 100_000

# Each key has its reader and its default. A star stands for any name.
Schema = dict[str, tuple[Reader, Any]]
_COMMON: Schema = {
    "kind": (one_of("transfer", "criterion"), "transfer"),
    "title": (text, ""),
    "about": (text, ""),
    "repetitions": (values.whole(1, 10_000), 5),
}
_CRITERION: Schema = {
    "builds": (list_of(word), ["thin"]),
    "scenarios": (list_of(word), []),
    "contenders": (list_of(word), []),
    "duration": (values.positive_seconds, 1.0),
}
_TRANSFER: Schema = {
    "clients": (list_of(word), []),
    "servers": (list_of(word), []),
    "pairs": (list_of(word), []),
    "implementations.*": (text, None),
    "size_limit.*": (values.size, None),
    "build.*": (word, None),
    "collectors": (list_of(one_of(*COLLECTORS)), ["cpu", "drops", "interface"]),
    "hosts.kind": (one_of("loopback", "namespaces", "ssh"), "loopback"),
    "hosts.scratch": (text, "/dev/shm"),
    "hosts.ssh_options": (list_of(text), []),
    "hosts.server.address": (word, None),
    **{f"hosts.{side}.{key}": (word, None) for side in SIDES for key in ("ssh", "interface")},
}
_SIDE: Schema = {
    "cpus": (list_of(values.whole(0, 4095)), []),
    "receive_buffer": (values.buffer_size, None),
    "batching": (values.flag, True),
    "offloads": (list_of(one_of(*OFFLOADS)), None),
    "pre": (list_of(text), []),
    "post": (list_of(text), []),
    "env.*": (values.scalar, None),
    "sysctl.*": (values.scalar, None),
}
# These may differ from run to run.
_SETTINGS: Schema = {
    "size": (values.size, 256 << 20),
    "timeout": (values.positive_seconds, 120.0),
    "link.rate": (values.rate, 0.0),
    "link.queue": (values.positive_seconds, 0.02),
    "link.delay": (values.seconds, 0.0),
    "link.loss": (values.share, 0.0),
    "link.reorder": (values.share, 0.0),
    "link.reorder_by": (values.positive_seconds, 0.001),
    "link.emulator": (one_of("auto", "netem", "relay"), "auto"),
    **{f"{side}.{key}": rule for side in (*SIDES, "both") for key, rule in _SIDE.items()},
}
_PLOT: Schema = {
    "kind": (one_of("box", "bars", "heatmap", "breakdown"), "box"),
    "title": (text, ""),
    "metric": (text, None),
    "x": (text, None),
    "series": (text, None),
    "only.*": (lambda value: list_of(values.scalar)(value if isinstance(value, list) else [value]), None),
}


@dataclass(frozen=True)
class Job:
    """One run."""

    labels: dict[str, str]
    repetition: int
    settings: Settings


@dataclass
class Experiment:
    options: Settings
    settings: Settings = field(default_factory=dict)
    # Each axis maps its labels to the settings that they change.
    axes: dict[str, dict[str, Settings]] = field(default_factory=dict)
    pairs: list[tuple[str, str]] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)
    plots: list[Settings] = field(default_factory=list)

    def subjects(self) -> list[dict[str, str]]:
        """The labels of what is measured, before the axes."""
        if self.options["kind"] == "criterion":
            names = ("scenario", "build", "contender")
            lists = (dict.fromkeys(self.options[f"{name}s"]) for name in names)
            return [dict(zip(names, each, strict=True)) for each in itertools.product(*lists)]
        return [{"pair": c if c == s else f"{c}:{s}", "client": c, "server": s} for c, s in self.pairs]

    def jobs(self) -> Iterator[Job]:
        """Repetitions are the outer loop, so a drift in the machine's speed hits all alike."""
        for repetition in range(1, self.options["repetitions"] + 1):
            for subject, choices in itertools.product(self.subjects(), itertools.product(*self.axes.values())):
                labels = dict(zip(self.axes, choices, strict=True))
                settings = dict(self.settings)
                for axis, label in labels.items():
                    settings |= self.axes[axis][label]
                for side in subject.keys() & SIDES:
                    settings["size"] = min(settings["size"], self.options.get(f"size_limit.{subject[side]}", math.inf))
                    if build := self.options.get(f"build.{subject[side]}"):
                        settings.setdefault(f"{side}.env.BUILD", build)
                yield Job(subject | labels, repetition, settings)


def under(settings: Settings, prefix: str) -> Settings:
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


def _defaults(schema: Schema) -> Settings:
    return {name: default for name, (_, default) in schema.items() if not name.endswith("*") and name[:5] != "both."}


def _read(schema: Schema, name: str, entry: Entry, value: Any) -> Any:
    for pattern, (reader, _) in schema.items():
        if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
            try:
                return reader(value)
            except ValueError as error:
                raise entry.error(str(error)) from error
    raise entry.error(f"unknown key; {suggest(name, schema)}")


def _has_table(schema: Schema, name: str) -> bool:
    return any(pattern.startswith(f"{name}.") for pattern in schema)


class _Loader:
    def __init__(self, path: Path, entries: list[Entry]) -> None:
        self.path = path
        self.entries = {entry.name: entry for entry in entries}
        kind = self.entries.get("kind")
        self.is_criterion = kind is not None and _read(_COMMON, "kind", kind, kind.value) == "criterion"
        self.options = _COMMON | (_CRITERION if self.is_criterion else _TRANSFER)
        self.settings = {} if self.is_criterion else _SETTINGS
        self.experiment = Experiment(_defaults(self.options), _defaults(self.settings))
        self.plots: dict[str, Settings] = {}
        # The entry that last changed each setting, in any layer.
        self.changed: dict[str, Entry] = {}

    def error(self, name: str, problem: str) -> HighwayError:
        return self.entries.get(name, Entry((name,), None, str(self.path))).error(problem)

    def set(self, layer: Settings, name: str, entry: Entry, value: Any) -> None:
        value = _read(self.settings, name, entry, value)
        owner, _, rest = name.partition(".")
        if rest in ("pre", "post"):
            value = [str((self.path.parent / script).resolve()) for script in value]
            for script in value:
                if not (os.path.isfile(script) and os.access(script, os.X_OK)):
                    raise entry.error(f"{script} is not an executable file")
        if rest.startswith("env.") and not re.fullmatch(r"env\.[A-Za-z_]\w*", rest):
            raise entry.error("this is not a variable's name")
        if rest.startswith("sysctl.") and not re.fullmatch(r"sysctl(\.[\w-]+)+", rest):
            raise entry.error("this is not a sysctl's name")
        for target in [f"{side}.{rest}" for side in SIDES] if owner == "both" else [name]:
            # Within one layer of the file, a side's own setting beats that of both.
            own = entry.name.removesuffix(name) + target
            if owner != "both" or own not in self.entries or entry.place == "--set":
                layer[target] = value
                self.changed[target] = entry

    def sweep(self, entry: Entry) -> None:
        name = ".".join(entry.key[1:])
        if not isinstance(entry.value, list) or not entry.value:
            raise entry.error("expected a list of the values to try")
        axis = name.rpartition(".")[2]
        if axis in self.experiment.axes or any(other.key[:2] == ("variants", axis) for other in self.entries.values()):
            axis = name
        layers = self.experiment.axes[axis] = {}
        for value in entry.value:
            layer: Settings = {}
            self.set(layer, name, entry, value)
            label = "+".join(map(values.scalar, value)) or "none" if isinstance(value, list) else values.scalar(value)
            if layers.setdefault(label, layer) is not layer:
                raise entry.error(f"{label} is there twice")

    def take(self, entry: Entry) -> None:
        section, *rest = entry.key
        is_header = entry.value == {}
        if section == "plot":
            if not rest or not rest[0].isdigit():
                raise entry.error("start each plot with [[plot]]")
            plot, name = self.plots.setdefault(rest[0], _defaults(_PLOT)), ".".join(rest[1:])
            if not (is_header and name in ("", "only")):
                plot[name] = _read(_PLOT, name, entry, entry.value)
        elif section == "sweep" and self.settings:
            if not is_header:
                self.sweep(entry)
        elif section == "variants" and self.settings:
            if len(rest) < 3 and not is_header:
                raise entry.error("expected variants.AXIS.LABEL.KEY")
            if len(rest) >= 2:
                layer = self.experiment.axes.setdefault(rest[0], {}).setdefault(rest[1], {})
                if not is_header:
                    self.set(layer, ".".join(rest[2:]), entry, entry.value)
        elif is_header and _has_table(self.options | self.settings, entry.name):
            pass
        elif self.settings and section in ("size", "timeout", "link", "both", *SIDES):
            self.set(self.experiment.settings, entry.name, entry, entry.value)
        else:
            self.experiment.options[entry.name] = _read(self.options | self.settings, entry.name, entry, entry.value)

    def find_implementations(self) -> None:
        experiment, options = self.experiment, self.experiment.options
        for one, other in (("clients", "servers"), ("servers", "clients")):
            if options[one] and not options[other]:
                raise self.error(one, f"{other} is missing")
        pairs = [(pair.partition(":")[0], pair.partition(":")[2] or pair) for pair in options["pairs"]]
        experiment.pairs = list(dict.fromkeys([*itertools.product(options["clients"], options["servers"]), *pairs]))
        if not experiment.pairs:
            raise self.error("pairs", "nothing to measure; give pairs, or clients and servers")
        own = under(options, "implementations.")
        known = [*own, *SHIPPED]
        for pair in experiment.pairs:
            for side, name in zip(SIDES, pair, strict=True):
                if name not in known:
                    key = f"{side}s" if name in options[f"{side}s"] else "pairs"
                    raise self.error(key, f"no implementation is called {name}; {suggest(name, known)}")
                folder = (self.path.parent / own[name]).resolve() if name in own else BUILT / "implementations" / name
                if name in own and not os.access(folder / f"run-{side}.sh", os.X_OK):
                    raise self.error(f"implementations.{name}", f"{folder} has no executable run-{side}.sh")
                experiment.folders[name] = folder
        for table in ("size_limit.", "build."):
            for name in under(options, table).keys() - known:
                raise self.error(table + name, f"no such implementation; {suggest(name, known)}")

    def check_hosts(self) -> None:
        options = self.experiment.options
        kind = options["hosts.kind"]
        for name in (name for name in _TRANSFER if name.startswith(("hosts.client.", "hosts.server."))):
            if kind == "ssh" and options[name] is None:
                raise self.error("hosts.kind", f"ssh needs {name}")
            if kind != "ssh" and options[name] is not None:
                raise self.error(name, 'this needs hosts.kind = "ssh"')
        for name, entry in self.changed.items():
            if name.startswith("link.") and kind != "namespaces":
                raise entry.error('an emulated link needs hosts.kind = "namespaces"')
            if name.endswith(".offloads") and kind == "loopback":
                raise entry.error("offloads need namespaces or ssh, as all programs share the loopback interface")
        if kind == "loopback" and "packets" in options["collectors"]:
            raise self.error("collectors", "packets needs namespaces or ssh, as loopback has no queue to count at")

    def check_plot(self, index: str, plot: Settings) -> None:
        experiment, options = self.experiment, self.experiment.options
        subjects = experiment.subjects()
        labels = {name: [subject[name] for subject in subjects] for name in subjects[0]}
        labels |= {axis: list(layers) for axis, layers in experiment.axes.items()}
        for key in ("x", "series"):
            if plot[key] is not None and plot[key] not in labels:
                raise self.error(f"plot.{index}.{key}", f"nothing is called {plot[key]}; {suggest(plot[key], labels)}")
        for name, wanted in under(plot, "only.").items():
            if name not in labels:
                raise self.error(f"plot.{index}.only.{name}", suggest(name, labels))
            # --set may leave out runs that the file's plots name.
            is_narrowed = any(entry.place == "--set" for entry in self.entries.values())
            for label in () if is_narrowed else set(wanted) - set(labels[name]):
                problem = f"no run has {label}; {suggest(label, dict.fromkeys(labels[name]))}"
                raise self.error(f"plot.{index}.only.{name}", problem)

        known = metrics.OF_CRITERION if self.is_criterion else metrics.of_transfers(options["hosts.kind"] == "loopback")
        key = f"plot.{index}.metric" if plot["metric"] else f"plot.{index}"
        if plot["kind"] == "breakdown":
            known = {name.removesuffix(".samples"): known[name] for name in known if name.endswith(".samples")}
        name = plot["metric"] = plot["metric"] or next(iter(known), "")
        if name not in known:
            raise self.error(key, f"{name} cannot be drawn here; {suggest(name, known)}")
        if known[name].collector not in ("goodput", *options.get("collectors", ())):
            raise self.error(key, f"{name} needs {known[name].collector} among the collectors")

    def load(self) -> Experiment:
        experiment = self.experiment
        for entry in self.entries.values():
            self.take(entry)
        if self.is_criterion:
            for name in ("builds", "scenarios", "contenders"):
                if not experiment.options[name]:
                    raise self.error(name, "name at least one")
        else:
            self.find_implementations()
            self.check_hosts()
        for axis in experiment.axes.keys() & {"pair", "status", "repetition", *SIDES}:
            entry = next(entry for entry in self.entries.values() if entry.key[0] != axis and axis in entry.key)
            raise entry.error(f"the results use the name {axis} already")
        count = experiment.options["repetitions"] * len(experiment.subjects())
        if (count := count * math.prod(map(len, experiment.axes.values()))) > MAX_RUNS:
            raise self.error("repetitions", f"that makes {count} runs, and the most is {MAX_RUNS}")
        self.plots = self.plots or {"1": _defaults(_PLOT)}
        for index, plot in self.plots.items():
            self.check_plot(index, plot)
        experiment.plots = list(self.plots.values())
        experiment.options["title"] = experiment.options["title"] or self.path.stem
        return experiment


def load(path: Path, quick: bool = False, hosts: Path | None = None, overrides: Sequence[str] = ()) -> Experiment:
    """Both versions are checked, so that a quick trial finds the mistakes of the long run."""
    entries = document.read(path)
    last = [entry for argument in overrides for entry in document.from_argument(argument)]
    if hosts:
        entries = [entry for entry in entries if entry.key[0] != "hosts"]
        last = document.read(hosts) + last
    full = [entry for entry in entries if entry.key[0] != "quick"]
    changes = [Entry(e.key[1:], e.value, e.place) for e in entries if e.key[0] == "quick" and len(e.key) > 1]
    versions = [_Loader(path, layers).load() for layers in (full + last, full + changes + last)]
    return versions[quick]
