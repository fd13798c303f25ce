import pytest


def problems(report):
    return {check["name"]: check["problem"] for check in report["checks"] if check["problem"]}


@pytest.mark.parametrize("name", ["plain", "simulator", "onednn", "opencl", "toy"])
def test_shipped_devices_pass(name, command, toy, request):
    target = (
        toy(kernels=True, strides=7) if name == "toy" else request.getfixturevalue(name) if name == "onednn" else name
    )
    report = command("targets", "--test", target)
    assert len(report["checks"]) >= 7 and not problems(report)


@pytest.mark.parametrize(
    ("fault", "check", "message"),
    [
        ("future", "opening", "version 3"),
        ("misaligned", "memory", "not a multiple of 64"),
        ("whole_words", "memory", "reads back wrong"),
        ("hasty", "memory", "reads back wrong"),
        ("milliseconds", "streams and events", "`seconds_between` gave"),
        ("no_integers", "program `loops`", "differs from the interpreter's"),
        ("short_sum", "operator 0", "differs from its meaning"),
        ("no_strides", "operator 0", "differs from its meaning"),
        ("accumulates", "operator 0", "differs from its meaning"),
        ("overruns", "operator 0", "wrote past the end"),
        ("spoils_input", "operator 0", "changed an input"),
        ("crashes", "operator 0", "it crashed"),
    ],
)
def test_a_faulty_adapter_is_told_what_is_wrong(fault, check, message, command, toy):
    assert message in problems(command("targets", "--test", toy(fault, kernels=True, strides=7), status=1))[check]
