"""Damages one file of a lake. No command may answer wrongly, and `verify --repair` and a rerun must bring all back.

Each test picks `TRACEMILL_DAMAGE` files of its kind: 1 by default, or `all`. `TRACEMILL_SEED` changes the files and the
bits that are picked.
"""

import json
import os
import random
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from lakes import content, differences, files, generate, rows, write_noisy_trace
from serving import serving
from support import DATA, finish, refusal, run, start, tracemill

SEED = os.environ.get("TRACEMILL_SEED", "0")
PICKED = os.environ.get("TRACEMILL_DAMAGE", "1")

DATA_FOLDER = "_state/data/[^/]+"
# A file is of the first kind that fits. Those of the first list have one inode for two names.
LINKED_KINDS = {
    "large event file": rf"{DATA_FOLDER}/ops\.noisy-.*\.parquet",
    "event file": rf"{DATA_FOLDER}/\w+\.(?!part-).*\.parquet",
    "capture view": rf"{DATA_FOLDER}/views\.captures\..*",
    "view without event tables": rf"{DATA_FOLDER}/views\.lean-.*\.memory_curve\.json",
    "view": rf"{DATA_FOLDER}/views\..*",
    "plain event file": r"\w+/(?!part-|empty\.)[^/]+\.parquet",
    "plain view": r"views/(?!runs/).*/.*",
}
KINDS = LINKED_KINDS | {
    "sums": rf"{DATA_FOLDER}/.*\.sums",
    "part of traces": rf"{DATA_FOLDER}/traces\.part-.*",
    "part of labels": rf"{DATA_FOLDER}/labels\.part-.*",
    "part": rf"{DATA_FOLDER}/\w+\.part-.*",
    "index page": rf"{DATA_FOLDER}/index-.*",
    "page of records": rf"{DATA_FOLDER}/records-.*",
    "page of inputs": rf"{DATA_FOLDER}/inputs-.*",
    "plain part of traces": r"traces/part-.*",
    "plain part": r"\w+/part-.*",
    "placeholder": r"\w+/empty\.parquet",
    "index of views": r"views/index\.json",
    "index of a run": r"views/runs/.*",
    "manifest": r"tracemill\.json",
    "lake.sql": r"lake\.sql",
    "claim": r"_state/tracemill\.txt",
    "copy of the newest commit": r"_state/newest-commit",
    "earlier commit": r"_state/log/\d+",
    "lock or reserve": r"_state/(lock|reserve)",
}
TOLD_BY_THE_LOG = ["newest commit", "replaced file"]
HARMLESS = ["lock or reserve", "replaced file"]


def delete(file, _):
    file.unlink()


def cut(file, chance):
    os.truncate(file, chance.randrange(max(1, file.stat().st_size)))


def flip(file, chance):
    data = bytearray(file.read_bytes() or b"\0")
    data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    file.write_bytes(data)


def make_unreadable(file):
    """Linux answers a read of a process's first page with EIO, as it does for a bad sector."""
    file.unlink()
    file.symlink_to("/proc/self/mem")


def copy(lake, folder, keeps_links=True):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    run("cp", "-a" if keeps_links else "-R", lake, folder / "lake")
    return folder / "lake"


def outcome(*arguments):
    process = start(*arguments)
    out, err = process.communicate(timeout=900)
    return process.returncode, out, err


def verified(lake, *flags, code):
    return json.loads(tracemill("verify", lake, "--json", *flags, code=code))


def queried(lake, table):
    answer = lake.with_name("answer.parquet")
    tracemill("query", lake, f'SELECT * FROM "{table}"', "-o", answer)
    return rows(answer)


@dataclass
class Sample:
    """A lake of several commits, with what it answers and what it holds before and after one more night."""

    inputs: Path
    late: Path
    lake: Path
    ids: dict
    kinds: dict
    before: dict
    after: dict
    answers: dict

    def commands(self, table):
        """Every command that reads. `table` is also read whole."""
        pair, lean, noisy = self.ids["pair"], self.ids["lean"], self.ids["noisy"]
        return [
            *(("query", "LAKE", f'SELECT * FROM "{name}"', "--format=csv") for name in {table, "traces"}),
            ("query", "LAKE", "top_ops", "--format=csv"),
            ("query", "LAKE", "SELECT trace_id, sum(duration_ns) AS ns FROM ops GROUP BY 1 ORDER BY 1", "--format=csv"),
            ("summary", "LAKE", "--format=json"),
            ("summary", "LAKE", "--run=pair", "--format=json"),
            ("report", "LAKE", "-o", "-"),
            ("view", "LAKE", "runs"),
            ("view", "LAKE", "overview", f"trace_id={pair}"),
            ("view", "LAKE", "distributed/waittime", f"trace_id={pair}"),
            ("view", "LAKE", "memory_curve", f"trace_id={lean}"),
            ("export", "LAKE", pair, noisy),
            ("diff", "--lake", "LAKE", "nights/1", "nights/2", "--json"),
            ("snapshot", "LAKE", "--format=json", "--check=all"),
        ]

    def ask(self, command, lake):
        code, out, err = outcome(*(lake if word == "LAKE" else word for word in command))
        if code == 0 and command[0] == "snapshot":
            tables = json.loads(out)["tables"]
            return code, {name: sorted(Path(file).read_bytes() for file in tables[name]) for name in tables}, err
        # Rows come in no set order.
        return code, sorted(out.splitlines()) if command[0] == "query" else out.replace(str(lake), "LAKE"), err

    def wrong_answers(self, lake, table, may_refuse=True):
        for command in self.commands(table):
            if command not in self.answers:
                code, self.answers[command], err = self.ask(command, self.lake)
                assert code == 0 and self.answers[command], (command, err)
            code, answer, err = self.ask(command, lake)
            if code == 0 and answer != self.answers[command]:
                yield f"{command} answers wrongly"
            elif code != 0 and not (may_refuse and code == 2 and "tracemill verify" in err):
                yield f"{command} ends with {code}: {err}"

    def served(self, server):
        """What a page, a query, a stored view and a view from the event tables answer."""
        pair = {"trace_id": self.ids["pair"]}
        routes = {"/": {}, "/query/top_ops": {}, "/overview": pair, "/tree": pair}
        answers = {route: server.get(route, **params) for route, params in routes.items()}
        return {
            route: (status, body.decode().replace(str(server.lake), "")) for route, (status, body) in answers.items()
        }

    def wrong_routes(self, server):
        if "routes" not in self.answers:
            with serving(self.lake) as whole:
                self.answers["routes"] = self.served(whole)
            assert {status for status, _ in self.answers["routes"].values()} == {200}
        for route, (status, body) in self.served(server).items():
            if (status, body) != self.answers["routes"][route] and not (status >= 500 and "tracemill verify" in body):
                yield f"{route} answers {status}: {body[:200]}"

    def rerun(self, lake):
        """Runs the next night, in which only the input that is no trace may fail."""
        code, out, err = outcome("convert", self.inputs, "-o", lake, "--json")
        assert code in (0, 1), err
        assert [it for it in json.loads(out)["failures"] if "broken" not in it["source"]] == []


def kinds_of_files(lake):
    commits = sorted((lake / "_state/log").iterdir())
    replaced = {path for commit in commits for path in json.loads(commit.read_text().splitlines()[2])["dropped"]}
    kinds = {kind: [] for kind in [*KINDS, *TOLD_BY_THE_LOG]}
    for name in files(lake):
        kind = next((kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, name)), None)
        kind = "newest commit" if lake / name == commits[-1] else "replaced file" if name in replaced else kind
        assert kind, f"{name} is of no known kind"
        kinds[kind].append(name)
    # The names of writers' folders are random, and must not decide what a seed picks.
    return {kind: sorted(names, key=lambda name: re.sub(DATA_FOLDER, "", name)) for kind, names in kinds.items()}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    inputs, lake = folder / "in", folder / "whole/lake"
    generate(inputs / "pair", "--ranks=2")
    for seed, name in enumerate(["nights/1", "nights/2", "lean", "removed", "aged"], 1):
        generate(inputs / name, f"--seed={seed}", f"--start=2026-01-0{seed}T02:00:00")
    write_noisy_trace(inputs / "noisy/ops.pt.trace.json", events=7)
    (inputs / "broken").mkdir()
    (inputs / "broken/rank0.pt.trace.json").write_text("not a trace")

    tracemill("convert", inputs / "pair", inputs / "removed", "--root", inputs, "-o", lake, "--label=team=vision")
    tracemill("convert", inputs / "lean", "--root", inputs, "-o", lake, "--tables=summary")
    tracemill("convert", inputs / "nights", "--root", inputs, "-o", lake, "--path-labels={job}/**")
    tracemill("remove", lake, "--run=removed")
    tracemill("convert", inputs, "-o", lake, code=1)
    tracemill("remove", lake, "--run=aged", "--events-only")
    tracemill("convert", inputs / "nights/2", "-o", lake, "--force", "--label=job=nights")

    listed = json.loads(tracemill("query", lake, "SELECT run, trace_id FROM traces ORDER BY 2", "--format=json"))
    ids = {trace["run"]: trace["trace_id"] for trace in listed}
    assert len(listed) == 8 and "removed" not in ids
    late = generate(inputs / "late", "--seed=9")
    sample = Sample(inputs, late, lake, ids, kinds_of_files(lake), content(lake), {}, {})
    sample.rerun(next_night := copy(lake, folder / "next"))
    sample.after = content(next_night)
    assert len(sample.after["traces"]) == 9
    return sample


def table_of(name):
    """The table that has rows in a file, or else any."""
    found = re.fullmatch(rf"(?:{DATA_FOLDER}/)?(\w+)[./].*parquet(\.sums)?", name)
    return found[1] if found else "steps"


def assert_no_writer_hides_the_damage(sample, lake, table):
    code, _, err = outcome("convert", sample.late, "--root", sample.inputs, "-o", lake)
    assert code == 0 or "tracemill verify" in err, err
    allowed = [sample.after] if code == 0 else [sample.before, sample.after]
    for name in {table, "traces"}:
        answer = lake.with_name("answer.parquet")
        read, _, err = outcome("query", lake, f'SELECT * FROM "{name}"', "-o", answer)
        if read == 0:
            assert rows(answer) in [held.get(name, []) for held in allowed], name
        else:
            assert "tracemill verify" in err, err


def assert_mended(sample, lake):
    verified(lake, "--repair", code=0)
    sample.rerun(lake)
    assert differences(content(lake), sample.after) == []
    found = verified(lake, code=0)
    assert (found["damage"], found["lost"], found["outdated"]) == ([], [], 0) and found["files"]


def assert_noticed_and_mended(sample, lake, name, matters, writes_first):
    assert list(sample.wrong_answers(lake, table_of(name), may_refuse=matters)) == []
    damage = verified(lake, code=int(matters))["damage"]
    assert any(name in f"{it['file']} {it['fault']}" for it in damage) == matters, damage
    if writes_first:
        assert_no_writer_hides_the_damage(sample, lake, table_of(name))
    assert_mended(sample, lake)


@pytest.mark.parametrize("harm", [delete, cut, flip])
@pytest.mark.parametrize(
    ("kind", "links"),
    [*((kind, "links") for kind in [*KINDS, *TOLD_BY_THE_LOG]), *((kind, "copies") for kind in LINKED_KINDS)],
)
def test_damage_to_one_file_is_noticed_and_mended(sample, tmp_path, kind, links, harm):
    chance = random.Random(f"{SEED} {kind} {links} {harm.__name__}")
    names = sample.kinds[kind]
    assert names
    for name in names if PICKED == "all" else chance.sample(names, min(len(names), int(PICKED))):
        print(harm.__name__, name)
        lake = copy(sample.lake, tmp_path / "case", keeps_links=links == "links")
        with serving(lake, may_log="tracemill verify") as server:
            harm(lake / name, chance)
            assert list(sample.wrong_routes(server)) == []
        assert_noticed_and_mended(sample, lake, name, kind not in HARMLESS, writes_first=chance.random() < 0.5)
    shutil.rmtree(tmp_path / "case")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("kind", ["view", "sums", "part", "page of records", "newest commit", "manifest", "lake.sql"])
def test_a_file_that_the_disk_cannot_read_is_noticed_and_mended(sample, tmp_path, kind):
    lake, name = copy(sample.lake, tmp_path / "case"), sample.kinds[kind][0]
    make_unreadable(lake / name)
    assert_noticed_and_mended(sample, lake, name, matters=True, writes_first=False)


@pytest.mark.parametrize("bit", range(3))
def test_a_flipped_format_version_is_damage_and_no_other_release(sample, tmp_path, bit):
    lake = copy(sample.lake, tmp_path / "case")
    data = bytearray((lake / "tracemill.json").read_bytes())
    data[re.search(rb'"format_version": ', data).end()] ^= 1 << bit
    (lake / "tracemill.json").write_bytes(data)
    assert_noticed_and_mended(sample, lake, "tracemill.json", matters=True, writes_first=True)


def test_a_lake_whose_log_is_gone_is_rebuilt(sample, tmp_path):
    lake = copy(sample.lake, tmp_path / "case")
    shutil.rmtree(lake / "_state/log")
    assert_noticed_and_mended(sample, lake, "_state/log", matters=True, writes_first=True)


def test_a_lake_without_its_state_is_read_and_a_repair_lets_it_be_written(sample, tmp_path):
    lake = copy(sample.lake, tmp_path / "case")
    shutil.rmtree(lake / "_state")
    assert [it for it in sample.wrong_answers(lake, "ops", may_refuse=False) if "'snapshot'" not in it] == []
    snapshot = json.loads(tracemill("snapshot", lake, "--format=json"))
    assert not snapshot["is_stable"] and rows(snapshot["tables"]["ops"]) == sample.before["ops"]
    assert "tracemill verify --repair" in refusal("convert", sample.late, "-o", lake)

    verified(lake, "--repair", code=0)
    assert differences(content(lake), sample.before) == []
    # Only `_state` knew of the removal.
    sample.rerun(lake)
    tracemill("remove", lake, "--run=removed")
    assert differences(content(lake), sample.after) == []
    assert verified(lake, code=0)["has_checksums"]


def test_what_is_lost_with_its_input_stays_named(tmp_path):
    inputs, lake = generate(tmp_path / "in", "--ranks=2"), tmp_path / "lake"
    tracemill("convert", inputs, "-o", lake)
    before, (ops, _) = content(lake), sorted(lake.glob("ops/*.parquet"))
    source, trace_id = str(inputs / "rank0.pt.trace.json"), ops.name.removesuffix(".parquet")
    os.rename(source, tmp_path / "elsewhere")
    flip(ops, random.Random(SEED))

    (damage,) = verified(lake, code=1)["damage"]
    assert damage["traces"] == [trace_id]
    out, err = finish(start("verify", lake, "--repair"), code=1)
    assert f"{trace_id} from {source}, which is gone" in out and "not found" in err
    tracemill("convert", inputs, "-o", lake)
    for flags in ([], ["--repair"]):
        assert verified(lake, *flags, code=0)["lost"] == [{"trace_id": trace_id, "source": source, "has_input": False}]
    # Its history stays, the lake says that the events are gone, and nothing is answered from the rest of them.
    assert content(lake)["op_stats"] == before["op_stats"]
    kept = tracemill("query", lake, "SELECT has_event_tables FROM traces", "--trace", trace_id, "--format=json")
    assert json.loads(kept) == [{"has_event_tables": False}]
    assert trace_id in tracemill("query", lake, "SELECT trace_id FROM problems", "--format=csv")
    assert "event tables" in refusal("export", lake, trace_id)

    os.rename(tmp_path / "elsewhere", source)
    tracemill("convert", inputs, "-o", lake)
    assert differences(content(lake), before) == [] and verified(lake, code=0)["lost"] == []


@pytest.fixture
def staged(sample, tmp_path):
    """The sample, in which the next night is staged."""
    lake = copy(sample.lake, tmp_path / "case")
    tracemill("convert", sample.late, "--root", sample.inputs, "-o", lake, "--no-publish")
    return lake


@pytest.mark.parametrize("harm", [delete, cut, flip])
@pytest.mark.parametrize("pattern", ["data/*/ops.late-*", "data/*/views.late-*.overview.json", "staged/*.done"])
def test_a_damaged_staging_is_never_published_as_whole(sample, staged, pattern, harm):
    (file,) = staged.glob(f"_state/{pattern}")
    harm(file, random.Random(SEED))
    # Without its last marker a staging is one that was never finished, as after a kill.
    is_told = (pattern, harm) != ("staged/*.done", delete)
    failures = json.loads(tracemill("publish", staged, "--json", code=int(is_told)))["failures"]
    assert [file.name in it["source"] + it["error"] for it in failures] == [True] * is_told
    statuses = tracemill("query", staged, "SELECT status FROM traces WHERE run = 'late'", "--format=json")
    assert json.loads(statuses) in ([], [{"status": "failed"}])
    sample.rerun(staged)
    assert differences(content(staged), sample.after) == [] and not verified(staged, code=0)["damage"]


@pytest.mark.parametrize("has_input", [True, False])
def test_a_repair_names_the_staged_trace_that_it_gives_up(tmp_path, has_input):
    inputs, lake = generate(tmp_path / "in"), tmp_path / "lake"
    tracemill("convert", generate(tmp_path / "earlier", "--seed=2"), "-o", lake)
    tracemill("convert", inputs, "-o", lake, "--no-publish")
    (ops,) = lake.glob("_state/data/*/ops.in-*")
    ops.unlink()
    if not has_input:
        shutil.rmtree(inputs)
    (lost,) = verified(lake, "--repair", code=int(not has_input))["lost"]
    assert (lost["source"], lost["has_input"]) == (str(inputs / "rank0.pt.trace.json"), has_input)


@pytest.mark.parametrize("moment", ["staged/*.done", "staged/*.work", "log/{next:010}", "../ops/late-*"])
def test_after_a_kill_queries_see_one_commit_and_the_markers_can_be_deleted(sample, tmp_path, moment):
    lake = copy(sample.lake, tmp_path / "case")
    pattern = moment.format(next=len(list(lake.glob("_state/log/*"))))
    process = start("convert", sample.late, "--root", sample.inputs, "-o", lake)
    while process.poll() is None and not any((lake / "_state").glob(pattern)):
        pass
    process.kill()
    process.communicate()
    found = {name: queried(lake, name) for name in ("traces", "op_stats", "ops")}
    assert found in [{name: held[name] for name in found} for held in (sample.before, sample.after)]
    shutil.rmtree(lake / "_state/staged")
    tracemill("publish", lake)
    assert [] in (differences(content(lake), sample.before), differences(content(lake), sample.after))
    sample.rerun(lake)
    assert differences(content(lake), sample.after) == [] and not verified(lake, code=0)["damage"]


def test_a_staging_of_a_newer_format_stops_nobody_and_outlives_a_repair(sample, staged):
    header = b'{"format_version": 99}'
    checksum = 0xBC70C7A5F633687B  # XXH3 of all that follows it
    newer = checksum.to_bytes(8, "little") + len(header).to_bytes(8, "little") + header
    (marker,), (ops,) = staged.glob("_state/staged/*.done"), staged.glob("_state/data/*/ops.late-*")
    marker.write_bytes(newer)
    assert "newer" in finish(start("publish", staged))[1]
    assert differences(content(staged), sample.before) == []
    assert_mended(sample, staged)
    tracemill("remove", staged, "--run=late")
    assert marker.read_bytes() == newer and ops.exists()


def test_a_copy_that_another_program_has_written_again_is_read(tmp_path):
    lake = tmp_path / "lake"
    tracemill("convert", DATA / "synthetic-gpu", "-o", lake)
    before = tracemill("summary", lake)
    shutil.rmtree(lake / "_state")
    for file in lake.glob("*/*.parquet"):
        pq.write_table(pq.read_table(file), file, compression="zstd", data_page_version="2.0")
    assert tracemill("summary", lake) == before
    tracemill("verify", lake, "--repair")
    assert tracemill("summary", lake) == before
