import fault_cases
import pytest
from eager_judge import check, compiled

CASES = {name.removeprefix("case_"): case for name, case in vars(fault_cases).items() if name.startswith("case_")}
NEED_PYTORCH = {"bit_view_read_before_write"}


@pytest.mark.filterwarnings("ignore:Einloom cannot compile", "ignore:var_mean", "ignore:var")
@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    check(CASES[name], lambda function: compiled(function, None, strict=name not in NEED_PYTORCH))
