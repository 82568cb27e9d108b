"""The advice about folders, outputs, rules, workers and `accept`, followed to the letter, gives the intended files."""

import errno
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import load, noise, same, save, tree
from support_batch import command, records, statuses

import imgops
from imgops.batch import workers
from imgops.commands import accept
from imgops.io import publish

X, Y = noise() // 2, noise(seed=1) // 2


def refusal(words):
    """The one line with which a command, or one of its files, is refused."""
    [message] = command(words, code=2).stderr.splitlines()
    return message


def advised(message, pattern):
    """What the pattern finds in the advice, which follows the cause and a semicolon."""
    found = re.search(pattern, message.partition("; ")[2])
    assert found, message
    return found[0]


@pytest.fixture(autouse=True)
def two_folders(in_empty_folder):
    """a/ and b/ hold the same x.png and y.png."""
    for folder in "ab":
        save(f"{folder}/x.png", X)
        save(f"{folder}/y.png", Y)


def holds_both_plus_one(folder):
    same(load(f"{folder}/x.png"), X + 1)
    same(load(f"{folder}/y.png"), Y + 1)


# Outputs


@pytest.mark.parametrize(("output", "existing"), [("-", None), ("all.png", None), ("out", "out")])
def test_several_results_go_to_the_folder_that_is_advised(output, existing):
    if existing:
        Path(existing).touch()
    flag = advised(refusal(f"add a 1 -o {output}"), r"-o \w+/")
    command(f"add a 1 {flag}")
    holds_both_plus_one(flag.split()[1])


def test_json_goes_with_a_named_file():
    advised(refusal("add a/x.png 1 -o - --json"), "name a file after -o")
    same(load(records("add a/x.png 1 -o out.png")[0]["output"]), X + 1)


@pytest.mark.parametrize(("advice", "expected"), [("-f", X + 1), ("--overwrite", X + 1), ("--skip-existing", Y)])
def test_an_output_that_exists(advice, expected):
    save("out/x.png", Y)
    command(f"add a 1 -o out {advised(refusal('add a 1 -o out'), advice)}")
    same(load("out/x.png"), expected)
    same(load("out/y.png"), Y + 1)


def test_outputs_of_other_statistics_are_overwritten():
    save("in/1.npy", np.float32([0, 1]))
    line = "normalize in --shared -o out"
    command(line)
    save("in/2.npy", np.float32([0, 4]))
    command(f"{line} {advised(refusal(f'{line} --skip-existing'), r'-f(?=.* in place of --skip-existing)')}")
    same(load("out/1.npy"), np.float32([0, 0.25]))


@pytest.mark.parametrize("output", ["a", "a/x.png/below/", "taken"])
def test_another_output_is_chosen(output):
    os.makedirs("taken/x.png")
    advised(refusal(f"add a 1 -f -o {output}"), "choose another output")
    command("add a 1 -f -o other")
    holds_both_plus_one("other")


def test_inputs_whose_outputs_clash_are_renamed():
    os.rename("a/y.png", "a/x.bmp")
    advised(refusal("add a 1 --format png -o out"), "rename one")
    os.rename("a/x.bmp", "a/y.bmp")
    command("add a 1 --format png -o out")
    holds_both_plus_one("out")


def test_a_tensor_whose_key_is_no_file_name():
    np.savez("t.npz", **{"/stem/conv": X, "head": Y})
    message = refusal("add t.npz 1 -o out/")
    [result] = records(f"add t.npz 1 -o out/ {advised(message, '--exclude')} /stem/conv")
    same(load(result["output"]), Y + 1)
    tensor, _, *flag = shlex.split(advised(message, "'.*' with -o .*"))
    command("add", tensor, "1", *flag)
    same(load(flag[1]), X + 1)


# Inputs


@pytest.mark.parametrize(("text", "number"), [("20", 20), ("+20", 20), ("-2.5", -2.5)])
def test_an_operand_that_is_both_a_number_and_a_path(text, number):
    save("zeros.npy", np.float32([0, 0]))
    os.rename("a/x.png", text)
    with pytest.raises(imgops.UsageError) as refused:
        imgops.run("add", "zeros.npy", text, output="out.npy")
    as_path, as_number = (advised(str(refused.value), rf"\S+(?= for the {kind})") for kind in ("path", "number"))
    command(f"add zeros.npy {as_number} -o out.npy")
    same(load("out.npy"), np.float32([number, number]))
    command(f"add b/y.png {as_path} -o out.png")
    same(load("out.png"), X + Y)


def add_a_twin():
    for folder in "ab":
        shutil.copy("a/y.png", f"{folder}/y.{'bmp' if folder == 'a' else 'gif'}")
    os.rename("b/y.png", "b/y.jpg")
    return lambda: [os.remove(name) for name in ("a/y.bmp", "b/y.gif")]


def add_a_looping_link():
    os.symlink(".", "a/loop")
    return lambda: os.remove("a/loop")


def empty_a_file():
    os.truncate("a/y.png", 0)
    return lambda: shutil.copy("b/y.png", "a")


def cut_a_file():
    os.truncate("a/y.png", 99)
    return lambda: shutil.copy("b/y.png", "a")


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (add_a_twin, "rename or remove one"),
        (add_a_looping_link, "remove the link"),
        (empty_a_file, "get a whole copy"),
        (cut_a_file, "get a whole copy"),
    ],
)
def test_a_folder_is_put_right(spoil, advice):
    put_right = spoil()
    advised(refusal("compare a b"), advice)
    put_right()
    assert [status for _, status in statuses("compare a b")] == ["equal", "equal"]


@pytest.mark.parametrize("verb", ["compare", "accept"])
@pytest.mark.parametrize(
    ("name", "advice", "value"),
    [("z.h5", "--exclude", "z.h5"), ("z.xyz", "--exclude", "z.xyz"), ("z.raw", "--raw", "uint8")],
)
def test_a_file_that_cannot_be_read_is_left_out_or_given_its_type(verb, name, advice, value):
    Path("a", name).write_bytes(b"\x08\0\x05\0")
    Path("b", name).write_bytes(b"\x08\0\x05\1")
    complaints = command(f"{verb} a b", code=2).stderr
    is_read = advice == "--raw"
    results = records(f"{verb} a b {advised(complaints, advice)} {value}", code=int(is_read and verb == "compare"))
    last = [{"compare": "different", "accept": "ok"}[verb]] if is_read else []
    assert [result["status"] for result in results] == ["equal", "equal", *last]


@pytest.mark.parametrize("line", ["info a", "compare a b", "accept a b"])
def test_an_include_is_corrected_or_left_out(line):
    advised(refusal(f"{line} --include z*"), "correct it, or leave it out")
    assert (len(records(f"{line} --include x*")), len(records(line))) == (1, 2)


@pytest.mark.parametrize(
    ("wrong", "advice", "corrected"),
    [
        ('match = "x*"', r"\[\[rule\]\]", '{}\nmatch = "x*"'),
        ('[rule]\nmatch = "x*"', r"\[\[rule\]\]", '{}\nmatch = "x*"'),
        ("[[rule]]", r'match = ".*"', "[[rule]]\n{}"),
        ('[[rule]]\nmatch = "z*"', "optional = true", '[[rule]]\nmatch = "z*"\n{}\n[[rule]]\nmatch = "x*"'),
        ('[[rule]]\nmatch = "x*"\nfuzz = 1', "rtol", '[[rule]]\nmatch = "x*"\n{} = 0'),
    ],
)
def test_a_rule_is_corrected(wrong, advice, corrected):
    save("a/home.png", X)
    save("b/home.png", X + ("match" in advice))
    save("b/x.png", X + ("match" not in advice))
    Path("rules.toml").write_text(f"{wrong}\ntolerance = 1")
    words = re.search(advice, refusal("compare a b --rules rules.toml"))[0]
    Path("rules.toml").write_text(f"{corrected.format(words)}\ntolerance = 1")
    command("compare a b --rules rules.toml")


# Workers


class FailingCluster:
    """Runs the first job, and is then lost."""

    def __init__(self, address, paths):
        pass

    def ordered_map(self, function, jobs):
        yield function(jobs[0])
        raise imgops.WorkerError("the connection was lost; run this again when the cluster is back")

    def close(self):
        pass


class DyingWorkers(workers.Workers):
    """Runs the first job, and loses the worker that has the second."""

    def _map_in_this_process(self, step, batch, jobs, phase):
        yield step(batch, jobs[0])
        yield imgops.WorkerError("its worker process was killed; run again")


@pytest.mark.parametrize("lost", ["cluster", "worker"])
@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("add a 1 -o out", "--skip-existing"),
        ("add a 1 -o out -f", ""),
        ("compare a b -o out", ""),
        ("accept out c", ""),
    ],
)
def test_a_run_that_was_broken_off_is_resumed_as_advised(lost, line, flags, monkeypatch):
    for name, samples in {"x": X, "y": Y}.items():
        save(f"c/{name}.png", samples + 1)
        save(f"b/{name}.png", samples, compress_level=1)  # other bytes, so that the pair needs a worker
    with monkeypatch.context() as patched:
        if lost == "cluster":
            patched.setattr("imgops.batch.cluster.Cluster", FailingCluster)
        else:
            patched.setattr("imgops.commands.run.Workers", DyingWorkers)
        message = refusal(f"{line} --scheduler mock" if lost == "cluster" else line)
    assert re.findall(r"--[\w-]+", advised(message, ".*")) == flags.split()
    command(f"{line} {flags}")
    if not line.startswith("compare"):
        holds_both_plus_one("out")


# accept


def test_a_baseline_that_another_run_has_just_added_is_replaced_by_running_again(monkeypatch):
    save("b/z.png", X)
    with monkeypatch.context() as patched:
        patched.setattr(accept, "require_decodable", lambda batch, job, file: save("a/z.png", Y))
        message = refusal("accept a b")
    assert advised(message, "run this again") and " -" not in message
    command("accept a b")
    assert tree("a") == tree("b")


def test_a_file_that_changed_while_it_was_read_is_accepted_by_running_again(monkeypatch):
    save("b/z.png", X)
    with monkeypatch.context() as patched:
        patched.setattr(accept, "require_decodable", lambda batch, job, file: save("b/z.png", Y[:3]))
        advised(refusal("accept a b"), "run this again")
    command("accept a b")
    same(load("a/z.png"), Y[:3])


@pytest.mark.parametrize(
    ("code", "advice"), [(errno.EACCES, "create files in its folder"), (errno.ENOSPC, "free some")]
)
def test_a_baseline_that_cannot_be_written_has_no_other_output(code, advice, monkeypatch):
    def fail(folder):
        raise OSError(code, os.strerror(code))

    save("b/x.png", Y)
    with monkeypatch.context() as patched:
        patched.setattr(publish, "_create_temporary", fail)
        advised(refusal("accept a b"), advice)
    command("accept a b")
    assert tree("a") == tree("b")


def change_the_format():
    os.remove("b/y.png")
    save("b/y.tif", X)


def put_a_file_in_the_way():
    Path("a/sub").write_text("notes")
    save("b/sub/z.png", X)


def link_into_the_new_folder():
    save("b/sub/z.png", X)
    os.symlink("../b/sub", "a/sub")


def put_a_folder_in_the_way():
    os.mkdir("a/z.png")
    save("b/z.png", X)


@pytest.mark.parametrize(
    ("change", "obstacle", "remove"),
    [
        (change_the_format, "a/y.png", os.remove),
        (put_a_folder_in_the_way, "a/z.png", os.rmdir),
        (put_a_file_in_the_way, "a/sub", os.remove),
        (link_into_the_new_folder, "a/sub", os.remove),
    ],
)
def test_what_is_in_the_way_of_a_baseline_is_removed(change, obstacle, remove):
    change()
    new_files, message = tree("b"), refusal("accept a b")
    assert re.search(r"\ba/[\w/.]+", message)[0] == obstacle and advised(message, "remove")
    remove(obstacle)
    command("accept a b")
    assert tree("a") == tree("b") == new_files


def test_one_of_two_files_with_one_baseline_is_accepted():
    save("a/linux/z.png", X)
    os.symlink("linux", "a/mac")
    save("b/linux/z.png", Y)
    save("b/mac/z.png", Y + 1)
    command("accept a b", *shlex.split(advised(refusal("accept a b"), "--include .*")))
    same(load("a/linux/z.png"), Y)


def test_a_file_with_a_sidecar_is_copied_by_hand():
    save("b/z.png", X)
    Path("b/z.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    advised(refusal("accept a b"), "copy .* by hand")
    shutil.copytree("b", "a", dirs_exist_ok=True)
    assert {status for _, status in statuses("accept a b")} == {"equal"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_prune_is_advised_for_exactly_the_baselines_that_it_removes():
    for name in ("gone", "linked", "filtered", "placed"):
        save(f"a/{name}.png", X)
    os.remove("a/x.png")
    os.symlink("linked.png", "a/x.png")
    save("b/filtered.tif", X)
    Path("a/placed.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    line = "accept a b --exclude *.tif"
    advised_for = [result["a"] for result in records(line) if "--prune" in (result.get("message") or "")]
    removed = [result["a"] for result in records(f"{line} --prune", code=2) if result.get("message") == "removed"]
    assert advised_for == removed == ["a/gone.png"]
