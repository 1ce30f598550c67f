"""The scripts that are meant for a GPU, as far as a CPU can try them."""

import json
import subprocess
import sys

import pytest

from benchmarks import accelerator, hlo
from tests import tiny

PROGRAM = """HloModule toy

%fused (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %inner = f32[8]{0} copy(%p)
}

%body (state: (s32[], bf16[4,8])) -> (s32[], bf16[4,8]) {
  %state = (s32[], bf16[4,8]{1,0}) parameter(0)
  %x = bf16[4,8]{1,0} get-tuple-element(%state), index=1
  ROOT %top.1 = (s32[], bf16[4,8]{1,0}) custom-call(%x), custom_call_target="TopK"
}

ENTRY %main (a: f32[8], b: pred[2,3]) -> (s32[], bf16[4,8]) {
  %a = f32[8]{0} parameter(0)
  %b = pred[2,3]{1,0} parameter(1)
  %f = f32[8]{0} fusion(%a, /*index=1*/%b), kind=kLoop, calls=%fused
  ROOT %w = (s32[], bf16[4,8]{1,0}) while(%f), body=%body, backend_config=TRIPS
}
"""


@pytest.mark.parametrize(("trips", "times"), [('{"known_trip_count":{"n":"3"}}', 3), ("{}", 1)])
def test_a_plan_counts_each_kernel_as_often_as_it_runs(trips, times):
    found = hlo.parse(PROGRAM.replace("TRIPS", trips)).unrolled()
    assert found == [32 + 32 + 6] + [4 + 64 + 64] * times


def results(folder, *flags):
    command = [sys.executable, "benchmarks/accelerator.py", f"--output={folder}", *flags]
    subprocess.run(command, cwd=tiny.ROOT)
    return {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}


@pytest.mark.bench
def test_every_part_of_the_accelerator_script_runs_at_toy_size(corpus, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    found = results(tmp_path, "--toy", f"--multi30k={corpus}")
    assert {name: part.get("error") for name, part in found.items()} == dict.fromkeys(
        accelerator.PARTS
    )
    checks, decode, train, sb_ende, multi30k = (found[name]["result"] for name in accelerator.PARTS)
    assert " passed" in checks
    assert "failures" not in decode | train
    assert min(decode["ratios"]["ct2_float32_b1"], train["ratios"]["torch_compile"]) > 0
    assert sb_ende["seconds_a_step"] > 0
    assert list(multi30k["stages"]) == ["l2r", "r2l", "sb"]


@pytest.mark.bench
def test_the_accelerator_script_stops_at_its_limit_and_says_so_for_each_part(tmp_path):
    found = results(tmp_path, "--minutes=0", "decode", "train")
    assert [part["error"][:17] for part in found.values()] == ["The time ran out."] * 2
