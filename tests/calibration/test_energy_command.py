import pytest
from support import cli, cli_json, refusal, write_config

from edge_runtime.data.store import Store

pytestmark = pytest.mark.slow

LINE = "RAM 1/7620MB (lfb 1x4MB) CPU [1%@729] cpu@45C VDD_IN {0}mW/{0}mW VDD_SOC 1000mW/1000mW\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").write_text(LINE.format(4000) + LINE.format(8000) + LINE[:30])
    return "energy", "--tegrastats", tmp_path / "log"


@pytest.mark.parametrize("interval", ["500ms", "0.5 s", "0.5"])
def test_a_log_is_summarised(log, interval):
    summary = cli_json("mute-calibrate", *log, "--interval", interval)
    figures = [summary[key] for key in ("samples", "skipped", "mean_w", "peak_w", "joules")]
    assert figures == [2, 1, 6, 8, 6]


def test_an_interval_is_neither_assumed_nor_guessed(log):
    assert "--interval" in refusal(cli("mute-calibrate", *log))
    assert "1000ms or 1000s" in refusal(cli("mute-calibrate", *log, "--interval", 1000))


def test_measuring_covers_each_kind_of_work_and_suggests_limits_that_load(tmp_path):
    power = {"source": "simulated", "sample_period": "0.05 s"}
    config = write_config(tmp_path, nodes=[{"name": "a", "power": power}])
    result = cli_json("mute-calibrate", "energy", "-c", config, "--node", "a", "--seconds", 0.3)
    assert result["simulated"]
    assert result["work"].keys() == {"rollout", "encode", "step", "erase", "audit"}
    assert Store(tmp_path / "state" / "nodes" / "a").entries() == []
    write_config(tmp_path, nodes=[{"name": "a", "power": power | result["suggested"]}])
    assert cli("mute", "check", "-c", config).returncode == 0
