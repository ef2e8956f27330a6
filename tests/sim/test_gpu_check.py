"""A rehearsal of sluice-gpu-check on the simulated card."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import BUILD, PATIENCE_S, environment, wait_until

PASSED, FAILED, NOT_RUN = 0, 1, 2


class Run:
    def __init__(self, folder, *arguments, env=None):
        self.folder = folder
        self.process = subprocess.Popen(
            [BUILD / "sim/sluice-gpu-check", "--small", "--work", ".", "--keep", ".", *arguments],
            cwd=folder,
            env=environment(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def first_worker_with_a_model(self):
        wait_until(lambda: list(self.folder.glob("*/model.gguf")), "a model")
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def finish(self, status):
        """Returns the checks by name."""
        output, self.errors = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == status, output + self.errors
        # No model is left behind, and a simulated report is not kept.
        assert [path.name for path in self.folder.iterdir()] == ["gpu-check.json"]
        self.report = json.loads((self.folder / "gpu-check.json").read_text())
        return {check["name"]: check for check in self.report["checks"]}


def statuses(checks):
    return [check["status"] for check in checks.values()]


def test_every_part_runs_and_the_report_says_simulated(tmp_path):
    run = Run(tmp_path, "ops/model", "parity", "speed")
    checks = run.finish(PASSED)
    assert (run.report["device"], run.report["simulated"]) == ("simulated sm_90", True)
    assert (run.report["status"], run.report["passed"]) == ("passed", len(checks))
    assert 0 < checks["ops/model/Q4_K"]["share_of_tolerance"] <= 1
    assert 0 < checks["parity/tiny/q4_k_m"]["relative_error"] < 0.01
    speed = checks["speed/tiny/q4_k_m"]
    assert speed["decode_many"]["users"] == 3
    for load in ("prefill", "decode_one", "decode_many"):
        assert speed[load]["tok_s"] == sorted(speed[load]["samples"])[1] > 0


@pytest.mark.full
def test_a_whole_run(tmp_path):
    assert len(Run(tmp_path).finish(PASSED)) > 150


def test_without_a_driver_it_could_not_run(tmp_path):
    run = Run(tmp_path, env={"CUDA_SIM_MISSING": "driver"})
    assert "no NVIDIA driver" in run.finish(NOT_RUN)["device"]["message"]
    assert (run.report["device"], run.report["status"]) == (None, "not run")


def test_a_model_too_large_for_the_card_is_not_a_failure(tmp_path):
    checks = Run(tmp_path, "speed", env={"CUDA_SIM_MEMORY_MB": 64}).finish(NOT_RUN)
    assert "does not fit" in checks["speed/tiny/q4_k_m"]["message"]


def test_each_check_after_a_lost_device_gets_a_fresh_process(tmp_path):
    run = Run(tmp_path, "parity", "speed", env={"CUDA_SIM_KERNELS_UNTIL_LOSS": 3})
    checks = run.finish(FAILED)
    assert statuses(checks) == ["passed", "failed", "failed", "failed"]
    assert all("while running a step" in check["message"] for check in list(checks.values())[1:])


def test_wrong_results_fail_every_part(tmp_path):
    run = Run(tmp_path, "ops/model/F32", "parity", "speed", env={"CUDA_SIM_KERNELS_UNTIL_SKIP": 4})
    checks = run.finish(FAILED)
    assert statuses(checks) == ["passed"] + ["failed"] * 4
    assert "expected" in checks["ops/model/F32"]["message"]
    assert "the logits are off" in checks["parity/tiny/bf16"]["message"]
    assert "not finite" in checks["speed/tiny/q4_k_m"]["message"]


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "crashed: Killed"), (signal.SIGSTOP, "no result")]
)
def test_it_carries_on_past_a_crash_or_a_hang(tmp_path, number, message):
    run = Run(tmp_path, "--check-seconds", "5", "parity")
    os.kill(run.first_worker_with_a_model(), number)
    first, second = list(run.finish(FAILED).values())[1:]
    assert first["status"] == "failed"
    assert message in first["message"]
    assert second["name"] == "parity/tiny/bf16"
    assert second["status"] == "passed" or "no result" in second["message"]  # on a busy machine


def test_an_interrupted_run_still_reports(tmp_path):
    run = Run(tmp_path, "parity", "speed")
    run.first_worker_with_a_model()
    run.process.terminate()
    assert statuses(run.finish(NOT_RUN))[-1] == "not run"


def test_a_run_out_of_time_says_so(tmp_path):
    assert Run(tmp_path, "--seconds", "0").finish(NOT_RUN)["device"]["message"] == "out of time"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ops", "sped"], "no check's name starts with 'sped'"),
        (["--device", "-1"], "no valid count"),
        (["--report", "missing/report.json"], "cannot write missing/report.json"),
        (["--work", "missing"], "cannot make a folder in missing"),
    ],
)
def test_bad_arguments_are_named(tmp_path, arguments, message):
    process = Run(tmp_path, *arguments).process
    assert message in process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == NOT_RUN
