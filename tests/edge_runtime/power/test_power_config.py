import json

import pytest
from pydantic import ValidationError

from coordinator.protocol.config.power import Power, check_source


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("energy_per_window", "40 Wh", 144_000),
        ("energy_per_window", "1.5kWh", 5.4e6),
        ("energy_per_request", "900 J", 900),
        ("energy_per_request", "0.1 mWh", 0.36),
        ("window", "15 min", 900),
        ("max_power", "15 W", 15),
        ("max_power", "7300 mW", 7.3),
        ("pause_temperature", "80 C", 80),
        ("pause_temperature", "80.5 °C", 80.5),
        ("duty_cycle", "7%", 0.07),
        ("duty_cycle", "100 %", 1),
    ],
)
def test_quantities_are_read_with_units_and_dumped_to_read_back(key, text, value):
    power = Power.model_validate({key: text})
    assert getattr(power, key) == value
    assert Power.model_validate(json.loads(power.model_dump_json())) == power


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"energy_per_window": 40}, "such as '40 Wh'"),
        ({"energy_per_window": "40 W"}, "such as '40 Wh'"),
        ({"energy_per_window": "1 MWh"}, "such as '40 Wh'"),
        ({"energy_per_window": "1e999 J"}, "finite"),
        ({"energy_per_request": "0 J"}, "greater than 0"),
        ({"duty_cycle": 0.5}, "such as '50%'"),
        ({"duty_cycle": "150%"}, "at most 100%"),
        ({"max_power": "-3 W"}, "such as '15 W'"),
        ({"pause_temperature": "176 F"}, "such as '80 C'"),
        ({"resume_temperature": "70 C"}, "needs 'pause_temperature'"),
        ({"pause_temperature": "70 C", "resume_temperature": "70 C"}, "must be below"),
        ({"window": "5 s"}, "at least 10 times"),
        ({"sample_period": "0.001 s"}, "at least 0.05 s"),
        ({"source": "replay"}, "needs 'log'"),
        ({"log": "a.log"}, "only with 'source: replay'"),
        ({"source": "replay", "log": "logs\0.log"}, "single quotes"),
        ({"idle_power": "3 W"}, "need 'source: simulated'"),
        ({"source": "simulated", "idle_power": "20 W"}, r"busy_power \(15 W\) must be above"),
        ({"source": "simulated", "energy_per_window": "1 Wh"}, "3600 J.*5.00 W for 900 s.*4500 J"),
        ({"source": "simulated", "max_power": "4 W"}, "4 W, and the board idles at 5.00 W"),
        ({"dutycycle": "50%"}, "Did you mean 'duty_cycle'"),
    ],
)
def test_refusals_say_what_to_write(section, message):
    with pytest.raises(ValidationError, match=message):
        Power.model_validate(section)


def test_only_a_real_board_reads_sensors():
    for power in (Power(), Power(source="sysfs")):
        check_source(power, "orin-nx")
        with pytest.raises(ValueError, match="needs 'board'"):
            check_source(power, None)
    for power in (Power(source="simulated"), Power(source="replay", log="a.log")):
        check_source(power, None)
        with pytest.raises(ValueError, match="a real board"):
            check_source(power, "orin-nx")
