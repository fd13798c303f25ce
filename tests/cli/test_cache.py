"""The disk cache and the C compiler, through a compiler that notes each time it is started."""

import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

STEP = ["run", "ops.ein:step", "w=f32[4]:1..2", "g=f32[4]:1..2", "rate=0.5"]


class Machine:
    def __init__(self, command):
        self.command = command
        self.cache = command.folder / "my cache"
        self.temporary = command.folder / "my temporary files"
        self.temporary.mkdir()
        self.log = command.folder / "starts"
        self.compiler = command.folder / "my compiler"
        self.set_compiler(f'echo "$@" >> "{self.log}"; exec {os.environ.get("CC", "cc")} "$@"')
        command.environment |= {
            "EINLOOM_CACHE": str(self.cache),
            "TMPDIR": str(self.temporary),
            "CC": str(self.compiler),
            "EINLOOM_CODE": "c",
        }
        self.expected = command(*STEP, "--target", "reference")

    def set_compiler(self, script):
        self.compiler.write_text(f"#!/bin/sh\n{script}\n")
        self.compiler.chmod(0o700)

    def compiles(self):
        """Runs a function, checks its results, and tells whether that started the compiler."""
        self.log.write_text("")
        assert self.command(*STEP) == self.expected
        assert not list(self.temporary.iterdir())
        return bool(self.log.read_text())

    def entries(self, kind=""):
        return list(self.cache.glob(f"*/{kind}*"))


@pytest.fixture
def machine(command):
    return Machine(command)


def test_a_warm_cache_starts_no_compiler_until_it_is_cleared(machine, command):
    assert machine.compiles()
    assert not machine.compiles()
    assert command.json("cache")["kernels"] == len(machine.entries("kernel_")) > 0
    (machine.cache / "notes").write_text("not ours")
    assert command.json("cache", "--clear")["bytes"] == 0
    assert (machine.cache / "notes").exists()
    assert machine.compiles()


@pytest.mark.parametrize("variable", ["EINLOOM_CACHE", "XDG_CACHE_HOME"])
def test_a_cache_is_private_unless_root_chooses_its_folder(machine, command, variable):
    command.environment |= {"EINLOOM_CACHE": "", variable: str(machine.cache)}
    command(*STEP, umask=0o002)
    allowed = 0o044 if os.geteuid() == 0 and variable == "EINLOOM_CACHE" else 0
    assert {path.stat().st_mode & 0o066 for path in [machine.cache, *machine.cache.rglob("*")]} == {allowed}


def test_a_warm_cache_needs_no_compiler(machine, command):
    assert machine.compiles()
    machine.compiler.unlink()
    assert command(*STEP) == machine.expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_reads_roots_cache_and_nobody_elses(machine, command):
    nobody = 65534
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        process = command.start("--version")
        process.communicate()
        for path in (process.args[0], command.folder / "ops.ein"):
            shutil.copy(path, folder)
        (folder / "ops.ein").chmod(0o644)
        command.environment["EINLOOM_CACHE"] = str(folder / "cache")
        command(*STEP, umask=0o022)
        entries = sorted(folder.glob("cache/*/*"))

        def run_as(user, *words):
            environment = command.environment | {"CC": "no-compiler"}
            options = {"cwd": folder, "env": environment, "user": user, "capture_output": True, "text": True}
            done = subprocess.run(["./einloom", *words], check=False, **options)
            return done.stdout + done.stderr

        assert run_as(nobody, *STEP) == machine.expected
        assert "only root can clear" in run_as(nobody, "cache", "--clear")
        assert sorted(folder.glob("cache/*/*")) == entries
        for path in entries:
            os.chown(path, nobody, nobody)
        assert "there is no C compiler" in run_as(0, *STEP)


def test_an_image_under_the_name_of_another_is_a_miss(machine, command):
    machine.compiles()
    ours = machine.entries("image_")
    command("run", "ops.ein:layer", "x=f32[2,3]", "w=f32[2,3]")
    foreign = [path.read_bytes() for path in machine.entries("image_") if path not in ours]
    assert len(foreign) == 2 == command.json("cache")["images"] - len(ours)
    for data in foreign:
        for path in ours:
            path.write_bytes(data)
        assert not machine.compiles()
        assert all(path.read_bytes() != data for path in ours)


def test_another_compiler_is_a_miss(machine):
    assert machine.compiles()
    machine.compiler.write_text(machine.compiler.read_text() + "# upgraded\n")
    assert machine.compiles()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(machine, damage):
    machine.compiles()
    for path, data in [(path, path.read_bytes()) for path in machine.entries()]:
        path.write_bytes(damage(data))
    assert machine.compiles()
    assert not machine.compiles()


@pytest.mark.parametrize("mode", [0o777, 0o770])
@pytest.mark.parametrize("pattern", ["my cache", "my cache/*", "my cache/*/*"])
def test_what_others_can_write_is_not_loaded(machine, command, pattern, mode):
    machine.compiles()
    for path in command.folder.glob(pattern):
        path.chmod(mode)
    assert machine.compiles()


def test_the_command_says_why_a_folder_is_refused(machine, command):
    machine.cache.mkdir()
    machine.cache.chmod(0o777)
    assert "others can write" in command("cache", status=1)


def test_a_cache_that_cannot_be_made_only_costs_time(machine):
    machine.cache.write_text("a file is in the way")
    assert machine.compiles()


def test_the_limit_removes_the_oldest(machine, command):
    machine.compiles()
    fresh = machine.entries()
    old = fresh[0].with_name("kernel_old")
    old.write_bytes(bytes(100_000))
    os.utime(old, (0, 0))
    command.environment["EINLOOM_CACHE_LIMIT"] = "100K"
    command("run", "ops.ein:layer", "x=f32[2,3]", "w=f32[2,3]")
    assert not old.exists() and all(path.exists() for path in fresh)
    command.environment["EINLOOM_CACHE_LIMIT"] = "plenty"
    assert "not a size" in command(*STEP, status=1)


def test_eight_processes_on_one_cold_cache(machine, command):
    processes = [command.start(*STEP) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == [machine.expected] * 8
    assert all(path.name.startswith(("kernel_", "any_kernel_", "image_")) for path in machine.entries())
    assert not machine.compiles()


def test_a_kill_while_compiling_leaves_a_usable_cache(machine, command):
    working = machine.compiler.read_text()
    machine.set_compiler("kill -KILL $PPID")
    command(*STEP, status=-signal.SIGKILL)
    machine.compiler.write_text(working)
    assert command(*STEP) == machine.expected


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo the licence has expired >&2; exit 1", "failed:\nthe licence has expired"),
        ("exit 0", "failed"),
        ("kill -TERM $$", "was stopped"),
        ('while [ "$1" != -o ]; do shift; done; echo junk > "$2"', "cannot load"),
    ],
)
def test_a_compiler_that_fails(machine, command, script, message):
    machine.set_compiler(script)
    assert message in command(*STEP, status=1)
    assert not machine.entries() and not list(machine.temporary.iterdir())


def test_no_compiler(machine, command):
    machine.compiler.unlink()
    assert "there is no C compiler" in command(*STEP, status=1)


def test_cc_holds_arguments_that_no_shell_reads(machine, command):
    machine.compiler.rename(command.folder / "wrapper")
    command.environment["CC"] = "./wrapper  -DA=$HOME;"
    assert machine.compiles()
    assert machine.log.read_text().startswith("-DA=$HOME; ")


def test_a_full_disk_is_a_clear_error(machine, command):
    def allow_no_file_to_grow():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert "set TMPDIR" in command(*STEP, status=1, preexec_fn=allow_no_file_to_grow)
    assert machine.compiles()


def test_a_full_disk_leaves_an_earlier_result_whole(command):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = "run", "ops.ein:same", "--target", "reference", "-o", "kept"
    command(*words, "x=f32[3]")
    before = (command.folder / "kept/0.npy").read_bytes()
    assert "cannot write kept/0.npy" in command(*words, "x=f32[9000]", status=1, preexec_fn=allow_only_small_files)
    assert [path.read_bytes() for path in (command.folder / "kept").iterdir()] == [before]
